//! A job array's indices, and what each element is told of the whole.

use super::identity::Earlier;
use crate::sources::range;
use scavenge_common::environment::Environment;
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::variables::{ARRAY_STEP, of_array};
use std::collections::BTreeSet;

pub struct Array {
    pub indices: InputList,
    pub most_at_once: Option<u32>,
    pub variables: Environment,
}

impl Array {
    /// Parses the value of `--array`. `whole` is the earlier array that these indices add to,
    /// or are part of.
    pub fn parse(text: &str, whole: Option<&Earlier>) -> Result<Self, Problem> {
        let (listed, (bare, most)) = (numbers(&range::parse(text)?), range::split(text)?);
        let indices = listed
            .iter()
            .filter_map(|it| Input::value_of(it.to_string().as_bytes()).ok())
            .collect();
        let all = &listed | &whole.map(|it| numbers(&it.inputs)).unwrap_or_default();
        let step =
            bare.split_once(':').and_then(|(_, step)| step.split(',').next()).map(Text::from);
        let earlier_step =
            whole.and_then(Earlier::script).and_then(|it| it.variables.get(ARRAY_STEP));
        let variables = of_array(&all, step.or(earlier_step.cloned()).unwrap_or("1".into()));
        let earlier_most =
            whole.filter(|_| !text.contains('%')).and_then(|it| it.spec.caps.max_running);
        Ok(Self { indices, most_at_once: most.or(earlier_most), variables })
    }
}

/// The indices as a set of numbers, because Slurm drops leading zeros and repeats.
fn numbers(inputs: &InputList) -> BTreeSet<u64> {
    inputs.iter().filter_map(|input| str::from_utf8(input.value()).ok()?.parse().ok()).collect()
}
