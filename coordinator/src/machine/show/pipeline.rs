//! Why tasks wait for the step before them, in words.

use crate::machine::plan::{Blocker, blocker};
use crate::machine::tasks::{Batch, State, Tasks};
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

/// The problem of these held-back tasks, or `None` if any of them can go on without the user.
pub fn blocked_by_failure(
    tasks: &Tasks,
    batch: &Batch,
    numbers: impl Iterator<Item = u32>,
) -> Option<Problem> {
    let (mut count, mut lines, mut remedies) = (0, Vec::new(), BTreeSet::new());
    for number in numbers {
        let (mut line, remedy) = match blocker(tasks, batch, number) {
            Blocker::Pending(..) => return None,
            Blocker::Ended(other, number) => {
                let error = other.task(number).and_then(|task| task.trouble().error.as_deref());
                let error =
                    error.map(|it| format!(": {}", it.lines().collect::<Vec<_>>().join(": ")));
                (error.unwrap_or_default(), format!("`scavenge retry {}`", other.name()))
            }
            Blocker::Orphan(other) => {
                (String::new(), format!("submitting those inputs to {}", step_before(other)))
            }
        };
        if count < MOST_NAMED {
            let input = Text::from(batch.inputs.get(number)?.value());
            line.insert_str(
                0,
                &format!("\n{} ({input}) {}", batch.label(number), reason(tasks, batch, number)),
            );
            lines.push(line);
        }
        remedies.insert(remedy);
        count += 1;
    }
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
