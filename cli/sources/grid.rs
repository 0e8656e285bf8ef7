//! `--grid`: every combination of some values, as a table's rows.

use super::{Extent, push, range};
use scavenge_common::input::{Input, InputList, InputRef, column_key};
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;

/// The name of the column that holds a plain input once it is crossed with a grid.
const PLAIN_INPUT: &[u8] = b"input";

#[derive(Clone)]
pub struct Axis {
    pub name: String,
    parts: Vec<Part>,
    extent: Extent,
}

/// A range is expanded only once the whole grid is known to be within the limits.
#[derive(Clone)]
enum Part {
    Value(Input),
    Range(String),
}

impl Axis {
    /// Parses `NAME=A,B,C`. A value in double quotes may hold commas, and is never a range.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, mut rest) = text.split_once('=').ok_or("write it as NAME=A,B,C")?;
        let name = name.trim();
        if !name.starts_with(char::is_alphabetic) || name.contains(['{', '}']) {
            return Err("a name starts with a letter, and has no braces".into());
        }
        let (mut parts, mut extent) = (Vec::new(), Extent::default());
        loop {
            let (part, after) = first_value(rest.trim_start())?;
            let own = match &part {
                Part::Value(value) => Ok(Extent { count: 1, bytes: value.size() as u64 }),
                Part::Range(span) => range::extent(span),
            };
            extent = own.and_then(|it| extent.and(it).checked()).map_err(|it| it.cause)?;
            parts.push(part);
            match after.trim_start().strip_prefix(',') {
                Some(next) => rest = next,
                None if after.trim().is_empty() => {
                    return Ok(Self { name: name.into(), parts, extent });
                }
                None => return Err("a comma must follow a closing quote".into()),
            }
        }
    }

    fn values(&self) -> Result<InputList, Problem> {
        let mut values = InputList::default();
        for part in &self.parts {
            match part {
                Part::Value(value) => values.push(value),
                Part::Range(span) => values.append(range::parse(span)?),
            }
        }
        Ok(values)
    }
}

/// Parses the first value or range. Returns it, and the rest of the text.
fn first_value(text: &str) -> Result<(Part, &str), String> {
    let only = |value: &str| match value {
        "" => Ok(Part::Value(Input::default())),
        _ => Input::value_of(value.as_bytes())
            .map(Part::Value)
            .map_err(|error| format!("a value {error}")),
    };
    if let Some(quoted) = text.strip_prefix('"') {
        let (value, rest) = quoted.split_once('"').ok_or("a quote in it is never closed")?;
        return Ok((only(value)?, rest));
    }
    let (value, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
    match value.trim_end() {
        "" => Err("a value is missing; write \"\" for an empty one".into()),
        span if range::is_a_span(span) => Ok((Part::Range(span.into()), rest)),
        value => Ok((only(value)?, rest)),
    }
}

/// Refuses a grid that would be too large, if it were crossed with inputs of this extent.
pub(super) fn check(inputs: Extent, axes: &[Axis]) -> Result<(), Problem> {
    let name = |it: &Axis| Extent { count: 1, bytes: it.name.len() as u64 + 2 };
    axes.iter().fold(inputs, |all, it| all.times(it.extent).times(name(it))).checked().map(drop)
}

/// Pairs each of `inputs` with each combination of the axes' values. The last axis changes fastest.
pub fn cross(mut inputs: InputList, axes: &[Axis]) -> Result<InputList, Problem> {
    check(Extent::of(&inputs), axes)?;
    for axis @ Axis { name, .. } in axes {
        let (mut crossed, values) = (InputList::default(), axis.values()?);
        let is_taken = |it: &[u8]| column_key(&Text::from(it).lossy()) == column_key(name);
        for input in inputs.iter() {
            if cells(input).any(|(column, _)| is_taken(column)) {
                let cause = format!("--grid {name}: there is a column of that name already");
                return Err(Problem::usage(
                    cause,
                    "give it another name, or list all its values once",
                ));
            }
            for value in values.iter() {
                let row = Input::row(cells(input).chain([(name.as_bytes(), value.value())]));
                let line = crossed.len() + 1;
                push(&mut crossed, row, line)?;
            }
        }
        inputs = crossed;
    }
    Ok(inputs)
}

fn cells(input: &InputRef) -> impl Iterator<Item = (&[u8], &[u8])> {
    let is_plain = !input.is_none() && input.fields().next().is_none();
    is_plain.then(|| (PLAIN_INPUT, input.value())).into_iter().chain(input.fields())
}
