//! A job array's indices, and what each element is told of the whole.

use crate::sources::range;
use scavenge_common::environment::Environment;
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;
use scavenge_deploy::slurm::variables::of_array;
use std::collections::BTreeSet;

pub struct Array {
    pub indices: InputList,
    pub most_at_once: Option<u32>,
    pub variables: Environment,
}

impl Array {
    /// Parses the value of `--array`.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let (listed, (bare, most_at_once)) = (numbers(&range::parse(text)?), range::split(text)?);
        let indices =
            listed.iter().filter_map(|it| Input::value_of(it.to_string().as_bytes()).ok());
        let step = bare.split_once(':').and_then(|(_, step)| step.split(',').next());
        let variables = of_array(&listed, step.unwrap_or("1").into());
        Ok(Self { indices: indices.collect(), most_at_once, variables })
    }
}

/// The indices as a set of numbers, because Slurm drops leading zeros and repeats.
fn numbers(inputs: &InputList) -> BTreeSet<u64> {
    inputs.iter().filter_map(|input| str::from_utf8(input.value()).ok()?.parse().ok()).collect()
}
