//! Why tasks wait for the step before them, in words.

use crate::machine::plan::{Blocker, blocker};
use crate::machine::tasks::{Batch, Culprits, State, Tasks};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::{Text, counted};
use std::collections::BTreeSet;

const MOST_NAMED: usize = 5;

/// Why one task is held back.
pub fn reason(tasks: &Tasks, batch: &Batch, number: u32) -> String {
    match blocker(tasks, batch, number) {
        Blocker::Pending(other, number) => format!("waits for {}", other.label(number)),
        Blocker::Ended(other, number) => {
            format!("waits for {}, which {}", other.label(number), how_it_ended(other, number))
        }
        Blocker::Orphan(other) => {
            format!("waits for {}, which has no task for its input", step_before(other))
        }
    }
}

/// The problem of `count` held-back tasks, of which none can go on without the user.
pub fn blocked_by_failure(
    tasks: &Tasks,
    batch: &Batch,
    (count, numbers): (u64, impl Iterator<Item = u32>),
    culprits: Culprits,
) -> Option<Problem> {
    let line = |number| {
        let error = match blocker(tasks, batch, number) {
            Blocker::Ended(other, number) => other.task(number)?.trouble().error.as_deref(),
            _ => None,
        };
        let error =
            String::from_iter(error.iter().flat_map(|it| it.lines()).map(|it| format!(": {it}")));
        let input = Text::from(batch.inputs.get(number)?.value());
        Some(format!("\n{} ({input}) {}{error}", batch.label(number), reason(tasks, batch, number)))
    };
    let remedy = |(id, is_orphan)| match tasks.batch(id)? {
        other if is_orphan => Some(format!("submitting those inputs to {}", step_before(other))),
        other => Some(format!("`scavenge retry {}`", other.name())),
    };
    let lines = Vec::from_iter(numbers.take(MOST_NAMED).filter_map(line));
    let remedies = BTreeSet::from_iter(culprits.into_iter().filter_map(remedy));
    let cause = format!(
        "{} of {} cannot start, as a step before has not succeeded{}",
        counted(count, "task"),
        batch.name(),
        lines.concat()
    );
    let hint = format!(
        "mend the cause; after {}, the later steps follow by themselves",
        Vec::from_iter(remedies).join(" and ")
    );
    (count > 0).then(|| Problem::tasks(cause, hint).about(ProblemKind::Awaits))
}

fn how_it_ended(batch: &Batch, number: u32) -> &'static str {
    if batch.task(number).is_some_and(|it| it.state == State::Failed) {
        "failed"
    } else {
        "was cancelled"
    }
}

fn step_before(batch: &Batch) -> String {
    batch.spec().links.after_each.iter().map(|link| format!("batch {}", link.batch)).collect()
}
