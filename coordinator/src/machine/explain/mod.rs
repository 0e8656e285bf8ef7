//! Why work waits, and what to do about it.

mod after;
mod notices;
mod seats;
mod slurm;

use super::Machine;
use super::fleet::Fleet;
use super::queue::batch::Batch;
use super::queue::task::{State, Task, Turn};
use scavenge_common::problem::Problem;
use scavenge_common::text::counted;
use scavenge_common::time::brief;

const MOST_TASKS_LOOKED_AT: usize = 1000;

#[derive(Clone)]
pub(super) struct Obstacle {
    pub problem: Problem,
    /// Only the user can remove it.
    pub is_final: bool,
    /// It is in the normal course of things, and calls for no warning.
    is_routine: bool,
}

fn passing(cause: impl Into<String>, hint: impl Into<String>) -> Obstacle {
    Obstacle { problem: Problem::pool(cause, hint), is_final: false, is_routine: false }
}

fn lasting(cause: impl Into<String>, hint: impl Into<String>) -> Obstacle {
    Obstacle { is_final: true, ..passing(cause, hint) }
}

impl Machine {
    /// Set when nothing of the batch runs, and nothing will until somebody acts.
    pub(in crate::machine) fn dead_end(&self, batch: &Batch) -> Option<Problem> {
        let is_stuck = batch.counts.running == 0 && batch.counts.waiting > 0;
        is_stuck.then(|| self.obstacle(batch))?.filter(|it| it.is_final).map(|it| it.problem)
    }

    /// What keeps all of the batch's waiting tasks from starting, other than busy seats.
    pub(in crate::machine) fn obstacle(&self, batch: &Batch) -> Option<Obstacle> {
        if self.queue.stopped {
            return Some(lasting("the pool is stopped", "`scavenge resume` starts it again"));
        }
        if self.queue.disk_is_full() {
            return Some(passing(
                "the pool's disk or quota is full, so no task starts",
                "free some space, as with `scavenge remove BATCH`; the work then goes on by itself",
            ));
        }
        if batch.is_paused() {
            return Some(Obstacle { problem: pause_of(batch), is_final: true, is_routine: false });
        }
        if let Some(obstacle) = self.wait_for_others(batch) {
            return Some(obstacle);
        }
        let ready = batch.ready().take(MOST_TASKS_LOOKED_AT).map(|(_, _, task)| task);
        let (ready, search) = (ready.collect::<Vec<_>>(), self.queue.search());
        let first = ready.first()?;
        if ready.iter().any(|task| search.has_home(batch, task)) {
            return None;
        }
        let suits = |fleet: &&Fleet| ready.iter().any(|task| batch.fits(task, fleet.shape()));
        let suitable: Vec<&Fleet> = self.fleets_for(batch).filter(suits).collect();
        if suitable.is_empty() {
            return Some(self.lack_of_workers(batch, first));
        }
        if !self.queue.can_gather(batch) {
            return Some(Obstacle { is_final: true, ..self.too_few_seats(batch) });
        }
        let troubles: Option<Vec<_>> = suitable.iter().map(|it| self.trouble_of(it)).collect();
        let trouble = troubles.and_then(|all| all.into_iter().min_by_key(|it| it.is_final));
        let size = batch.limits().gang;
        let gathering = || {
            let (size, there) =
                (size?, Some(search.free_seats(batch, first)).filter(|it| *it > 0)?);
            Some(passing(
                format!("a gang of {} has {there} of its {size} seats", batch.name()),
                "it starts when Slurm has started enough pilots; `scavenge pilots list` shows them",
            ))
        };
        trouble.or_else(gathering).or_else(|| self.wait_for_slurm(&suitable))
    }

    fn fleets_for(&self, batch: &Batch) -> impl Iterator<Item = &Fleet> {
        let fleets = self.fleets.fleets.values().filter(|fleet| fleet.record.size > 0);
        fleets.filter(|fleet| batch.may_use(Some(&fleet.record.name)))
    }

    /// The one reason for which a waiting task waits, given its batch's obstacle.
    pub(in crate::machine) fn reason(
        &self,
        task: &Task,
        obstacle: Option<&Obstacle>,
    ) -> Option<String> {
        let turn = match task.state {
            State::Waiting(turn) => Some(turn),
            _ => task.is_spare().then_some(Turn::First),
        };
        let Some(turn) = turn else {
            let is_finished = task.state == State::Publishing;
            return is_finished.then(|| "finished; a coordinator has yet to publish it".to_owned());
        };
        Some(match (obstacle, turn) {
            (Some(obstacle), _) => obstacle.problem.cause.lines().next()?.to_owned(),
            (None, Turn::After(time)) => {
                format!("retries in {}", brief(time.since(self.queue.now)))
            }
            (None, _) => "waits for a seat".to_owned(),
        })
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
    let mut failed = (1..).zip(batch.tasks()).filter(|(_, task)| task.state == State::Failed);
    let example = failed.next().map(|(number, task): (u32, _)| {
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
