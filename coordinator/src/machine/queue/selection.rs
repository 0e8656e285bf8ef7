//! Which tasks a command means.

use super::Queue;
use super::batch::Batch;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::input::Input;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{NO_SUCH_INPUT, Selection};
use scavenge_common::text::Text;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub type Numbers = Vec<RangeInclusive<u32>>;
/// Some tasks of one batch.
pub type Selected<'a> = (&'a Batch, Numbers);

impl Queue {
    /// In the order of their ids, and none twice.
    pub(in crate::machine) fn select(
        &self,
        tasks: &Selection,
    ) -> Result<Vec<Selected<'_>>, Problem> {
        let mut chosen = BTreeMap::new();
        self.choose(tasks, &mut chosen)?;
        let selected = |(id, numbers)| Some((self.batches.get(&id)?, merged(numbers)));
        Ok(chosen.into_iter().filter_map(selected).collect())
    }

    fn choose(
        &self,
        tasks: &Selection,
        chosen: &mut BTreeMap<BatchId, Numbers>,
    ) -> Result<(), Problem> {
        let mut add = |batch: &Batch, numbers: &[RangeInclusive<u32>]| {
            chosen.entry(batch.record.id).or_default().extend_from_slice(numbers);
        };
        match tasks {
            Selection::Pool => {
                self.batches.values().for_each(|it| add(it, &[1..=it.last_number()]))
            }
            Selection::Batch(name) => self.find(name).map(|it| add(it, &[1..=it.last_number()]))?,
            Selection::Tasks(name, numbers) => {
                let batch = self.find(name)?;
                let mut ends = numbers.iter().flat_map(|range| [*range.start(), *range.end()]);
                if let Some(number) = ends.find(|&number| batch.task(number).is_none()) {
                    return Err(Problem::usage(
                        format!("there is no task {name}/{number}"),
                        format!("the tasks of {name} are numbered 1 to {}", batch.last_number()),
                    ));
                }
                add(batch, numbers);
            }
            Selection::Input(text) => {
                let (batch, number) = self.find_input(text)?;
                add(batch, &[number..=number]);
            }
            Selection::Several(all) => all.iter().try_for_each(|it| self.choose(it, chosen))?,
            Selection::Family(elders) => {
                self.choose(elders, chosen)?;
                for (batch, numbers) in self.descendants(chosen) {
                    chosen.entry(batch).or_default().push(numbers);
                }
            }
        }
        Ok(())
    }

    fn find_input(&self, text: &Text) -> Result<(&Batch, u32), Problem> {
        let given = text.bytes();
        let ways: [fn(&Input, &[u8]) -> bool; 3] = [
            |input, text| input.value() == text,
            |input, text| input.values().any(|cell| cell == text),
            |input, text| input.value().strip_suffix(text).is_some_and(|rest| rest.ends_with(b"/")),
        ];
        for is_it in ways {
            let in_batch = |batch| {
                let own = given
                    .strip_prefix(Batch::name(batch).as_str().as_bytes())
                    .and_then(|it| it.strip_prefix(b"/"));
                let is_meant = move |input: &Input| {
                    is_it(input, given) || own.is_some_and(|own| is_it(input, own))
                };
                (1..)
                    .zip(&batch.inputs)
                    .filter(move |(_, input)| is_meant(input))
                    .map(move |(number, _)| (batch, number))
            };
            let found: Vec<(&Batch, u32)> =
                self.batches.values().flat_map(in_batch).take(6).collect();
            let ids: Vec<String> =
                found.iter().map(|(batch, number)| format!("{}/{number}", batch.name())).collect();
            match found[..] {
                [] => {}
                [task] => return Ok(task),
                _ => {
                    return Err(Problem::usage(
                        format!("{text} is the input of several tasks"),
                        format!("name one, such as {}", ids.join(" or ")),
                    ));
                }
            }
        }
        Err(Problem::usage(format!("{NO_SUCH_INPUT} {text}"), "`scavenge tasks` lists them"))
    }

    pub(super) fn find(&self, name: &Name) -> Result<&Batch, Problem> {
        self.named(name).ok_or_else(|| {
            let names: Vec<&str> = self.batches.values().map(|it| it.name().as_str()).collect();
            let hint = match names.len() {
                0 => "the pool has no batches; add one with `scavenge submit`".to_owned(),
                1..=20 => format!("the pool has: {}", names.join(", ")),
                _ => "`scavenge status` lists the batches".to_owned(),
            };
            Problem::usage(format!("there is no batch named {name}"), hint)
        })
    }
}

/// In order, with neighbours and overlaps joined.
pub(super) fn merged(mut numbers: Numbers) -> Numbers {
    numbers.retain(|range| !range.is_empty());
    numbers.sort_by_key(|range| *range.start());
    numbers.dedup_by(|next, last| {
        let joins = *next.start() <= last.end().saturating_add(1);
        if joins {
            *last = *last.start()..=*last.end().max(next.end());
        }
        joins
    });
    numbers
}

/// Ascending numbers, with each run of neighbours as one range.
pub(super) fn ranges(numbers: impl Iterator<Item = u32>) -> Numbers {
    let mut ranges = Numbers::new();
    for number in numbers {
        match ranges.last_mut() {
            Some(last) if *last.end() + 1 == number => *last = *last.start()..=number,
            _ => ranges.push(number..=number),
        }
    }
    ranges
}
