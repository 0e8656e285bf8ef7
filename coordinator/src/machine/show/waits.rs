//! A [`Wait`] in words.

use super::obstacle::Gravity::{Final, Passing, Routine};
use super::obstacle::Obstacle;
use super::seats::lack_of_seats;
use crate::machine::format::Turn;
use crate::machine::parts::Parts;
use crate::machine::plan::{Search, Wait, can_start, gate, has_home};
use crate::machine::tasks::{Batch, State, Task};
use scavenge_common::ids::BatchId;
use scavenge_common::problem::Problem;
use scavenge_common::text::counted;
use scavenge_common::time::brief;
use std::collections::BTreeMap;

const MOST_TASKS_LOOKED_AT: usize = 1000;

/// For some batches, what keeps all of their waiting tasks from starting, other than busy seats.
pub struct Obstacles<'a> {
    search: Search<'a>,
    by_batch: BTreeMap<BatchId, Obstacle>,
}

impl<'a> Obstacles<'a> {
    pub fn of(parts: &'a Parts, batches: impl IntoIterator<Item = BatchId>) -> Self {
        let mut all = Self { search: Search::new(parts), by_batch: BTreeMap::new() };
        // In this order each is worked out once, from those of the batches that it awaits.
        for id in parts.after.in_order(batches) {
            if let Some(obstacle) = parts.tasks.batch(id).and_then(|batch| all.find(batch)) {
                all.by_batch.insert(id, obstacle);
            }
        }
        all
    }

    pub fn get(&self, batch: &Batch) -> Option<&Obstacle> {
        self.by_batch.get(&batch.id())
    }

    /// Set if only the user can let the batch's waiting tasks start.
    pub fn dead_end(&self, batch: &Batch) -> Option<Problem> {
        self.get(batch).filter(|it| it.is_final()).map(|it| it.problem.clone())
    }

    /// The one reason for which a task waits.
    pub fn reason(&self, batch: &Batch, task: &Task) -> Option<String> {
        let turn = match task.state {
            State::Waiting(turn) => turn,
            State::Spare { .. } => Turn::First,
            State::Publishing(_) => {
                return Some("finished; a coordinator has yet to publish it".into());
            }
            _ => return None,
        };
        Some(match (self.get(batch), turn) {
            (Some(obstacle), _) => obstacle.problem.cause.lines().next()?.to_owned(),
            (None, Turn::After(time)) => {
                format!("retries in {}", brief(time.since(self.search.parts.now)))
            }
            (None, _) => "waits for a seat".to_owned(),
        })
    }

    fn find(&self, batch: &Batch) -> Option<Obstacle> {
        let (search, name) = (&self.search, batch.name());
        let ready = || batch.ready().take(MOST_TASKS_LOOKED_AT).map(|(.., task)| task);
        match gate(search.parts, batch) {
            Err(Wait::Stopped) => {
                Some(Final.because("the pool is stopped", "`scavenge resume` starts it again"))
            }
            Err(Wait::DiskFull) => Some(Passing.because(
                "the pool's disk or quota is full, so no task starts",
                "free some space, as with `scavenge remove BATCH`; the work then goes on by itself",
            )),
            Err(Wait::Paused) => Some(Final.of(pause_of(batch))),
            Err(Wait::AwaitsRemoved(removed)) => Some(Final.because(
                format!("{name} waits for batch {removed}, which was removed unfinished"),
                format!("submit {removed} again, or {name} without that --after"),
            )),
            Err(Wait::Awaits(others)) => {
                let others = others.iter().filter_map(|id| search.parts.tasks.batch(*id));
                others.map(|other| self.wait_for(batch, other)).max_by_key(|it| it.gravity)
            }
            Err(Wait::Clearing) if ready().any(|task| has_home(search, batch, task)) => None,
            Err(Wait::Clearing) => lack_of_seats(search, batch, &ready().collect::<Vec<_>>()),
            _ if ready().all(|it| can_start(search, batch, it, &[]) == Err(Wait::NoWorker)) => {
                lack_of_seats(search, batch, &ready().collect::<Vec<_>>())
            }
            _ => None,
        }
    }

    fn wait_for(&self, batch: &Batch, other: &Batch) -> Obstacle {
        let (name, counts) = (other.name(), other.counts);
        let cause = format!("{} waits for batch {name}", batch.name());
        if let Some(Problem { cause: refusal, hint, .. }) = &other.record.refusal {
            return Final.of(Problem::tasks(format!("{cause}, and {refusal}"), hint));
        }
        if counts.unfinished() == 0 {
            let ended = counted(counts.failed + counts.cancelled, "task");
            return Final.of(Problem::tasks(
                format!("{cause}, of which {ended} failed or cancelled"),
                format!(
                    "`scavenge retry {name}` runs them again; {} follows by itself",
                    batch.name()
                ),
            ));
        }
        match self.get(other).cloned() {
            Some(mut inner) if counts.running == 0 => {
                inner.problem.cause = format!("{cause}, and {}", inner.problem.cause);
                inner
            }
            _ => Routine.because(cause, "it starts when that one is done"),
        }
    }
}

fn pause_of(batch: &Batch) -> Problem {
    if let Some(cause) = &batch.record.breakdown {
        return Problem::tasks(
            format!("batch {} is paused, as its container cannot start: {cause}", batch.name()),
            "if a module provides the runtime, add --setup 'module load apptainer'; then run the \
             same command again",
        );
    }
    let mut failed = batch.tasks().filter(|(_, task)| task.state == State::Failed);
    let example = failed.next().map(|(number, task)| {
        let error = task.trouble().error.as_deref().unwrap_or_default();
        format!("\n{}/{number}: {error}", batch.name())
    });
    let why = match batch.limits().max_failures {
        Some(most) => format!("--max-failures is {most}"),
        None => "none has succeeded".to_owned(),
    };
    Problem::tasks(
        format!(
            "batch {} is paused: {} failed and {why}{}",
            batch.name(),
            counted(batch.counts.failed, "task"),
            example.unwrap_or_default()
        ),
        format!(
            "mend the cause, then run the same command or `scavenge retry {}`; --max-failures 0 never pauses",
            batch.name()
        ),
    )
}
