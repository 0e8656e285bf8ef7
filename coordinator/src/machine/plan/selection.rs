//! Which tasks a command means.

use crate::machine::format::{Action, Pass};
use crate::machine::numbers::TaskSet;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Meant, Tasks};
use scavenge_common::ids::Name;
use scavenge_common::input::InputRef;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{Request, Selection};
use scavenge_common::text::Text;
use std::ops::RangeInclusive;

const MOST_NAMED: usize = 6;

pub fn select(parts: &Parts, selection: &Selection) -> Result<TaskSet, Problem> {
    let mut chosen = TaskSet::new();
    choose(parts, selection, &mut chosen)?;
    chosen.retain(|id, _| parts.tasks.batch(*id).is_some());
    Ok(chosen)
}

/// What a retry, a cancellation or a removal asks of which tasks. Any other request has no passes.
pub fn passes_of(parts: &Parts, request: &Request) -> Result<Vec<Pass>, Problem> {
    let (tasks, action) = match request {
        Request::Retry { tasks, redo: true } => (tasks, Action::Redo),
        Request::Retry { tasks, redo: false } => (tasks, Action::Requeue),
        Request::Cancel(tasks) => (tasks, Action::Cancel),
        Request::RemoveTasks(tasks) => (tasks, Action::Remove),
        _ => return Ok(Vec::new()),
    };
    let chosen = select(parts, tasks)?.into_iter();
    Ok(chosen.map(|(id, numbers)| Pass::new(id, action, numbers.ranges().collect())).collect())
}

fn choose(parts: &Parts, selection: &Selection, chosen: &mut TaskSet) -> Result<(), Problem> {
    let mut add = |batch: &Batch, numbers: &[RangeInclusive<u32>]| {
        chosen.entry(batch.id()).or_default().extend(numbers.iter().cloned());
    };
    let tasks = &parts.tasks;
    match selection {
        Selection::Pool => tasks.batches().for_each(|it| add(it, &[1..=it.last_number()])),
        Selection::Batch(name) => tasks.find(name).map(|it| add(it, &[1..=it.last_number()]))?,
        Selection::Named(word) => {
            for Meant { batch, number } in tasks.resolve(word)? {
                add(batch, &[number.map_or(1..=batch.last_number(), |it| it..=it)]);
            }
        }
        Selection::Tasks(name, numbers) => {
            for batch in with_name(tasks, name)? {
                let mut ends = numbers.iter().flat_map(|range| [*range.start(), *range.end()]);
                if let Some(number) = ends.find(|&number| batch.task(number).is_none()) {
                    let (name, last) = (batch.name(), batch.last_number());
                    return Err(Problem::usage(
                        format!("there is no task {name}/{number}"),
                        format!("the tasks of {name} are numbered 1 to {last}"),
                    )
                    .about(ProblemKind::NoSuchTask));
                }
                add(batch, numbers);
            }
        }
        Selection::Input(text) => {
            let (batch, number) = find_input(tasks, text)?;
            add(batch, &[number..=number]);
        }
        Selection::Several(all) => all.iter().try_for_each(|it| choose(parts, it, chosen))?,
        Selection::Family(elders) => {
            choose(parts, elders, chosen)?;
            for (batch, numbers) in parts.lineage.descendants(chosen) {
                chosen.entry(batch).or_default().ranges_insert(numbers);
            }
        }
    }
    Ok(())
}

/// The batch that has this name, or else all the jobs that have it.
fn with_name<'a>(tasks: &'a Tasks, name: &Name) -> Result<Vec<&'a Batch>, Problem> {
    match tasks.named(name) {
        Some(batch) => Ok(vec![batch]),
        None => Ok(tasks.resolve(name.as_str())?.iter().map(|it| it.batch).collect()),
    }
}

fn find_input<'a>(tasks: &'a Tasks, text: &Text) -> Result<(&'a Batch, u32), Problem> {
    let given = text.bytes();
    let ways: [fn(&InputRef, &[u8]) -> bool; 3] = [
        |input, text| input.value() == text,
        |input, text| input.values().any(|cell| cell == text),
        |input, text| input.value().strip_suffix(text).is_some_and(|rest| rest.ends_with(b"/")),
    ];
    for is_it in ways {
        let in_batch = |batch: &'a Batch| {
            let own = [batch.name(), batch.shown_name()]
                .into_iter()
                .find_map(|name| given.strip_prefix(format!("{name}/").as_bytes()));
            let is_meant = move |input: &InputRef| {
                is_it(input, given) || own.is_some_and(|it| is_it(input, it))
            };
            let meant =
                (1..).zip(batch.inputs.all().iter()).filter(move |(_, input)| is_meant(input));
            meant.map(move |(number, _)| (batch, number))
        };
        let found: Vec<_> = tasks.batches().flat_map(in_batch).take(MOST_NAMED).collect();
        match found[..] {
            [] => {}
            [task] => return Ok(task),
            _ => {
                let ids: Vec<_> =
                    found.iter().map(|(batch, number)| batch.label(*number)).collect();
                return Err(Problem::usage(
                    format!("{text} is the input of several tasks"),
                    format!("name one, such as {}", ids.join(" or ")),
                ));
            }
        }
    }
    Err(Problem::usage(format!("no task has the input {text}"), "`scavenge tasks` lists them")
        .about(ProblemKind::NoSuchTask))
}
