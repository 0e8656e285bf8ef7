//! Why a batch still waits for others.

use super::{Obstacle, lasting, passing};
use crate::machine::Machine;
use crate::machine::queue::batch::Batch;
use scavenge_common::problem::Problem;
use scavenge_common::text::counted;

impl Machine {
    pub(super) fn wait_for_others(&self, batch: &Batch) -> Option<Obstacle> {
        let name = batch.name();
        let awaited = match self.queue.awaited(batch) {
            Ok(awaited) => awaited,
            Err(removed) => {
                let cause =
                    format!("{name} waits for batch {removed}, which was removed unfinished");
                return Some(lasting(
                    cause,
                    format!("submit {removed} again, or {name} without that --after"),
                ));
            }
        };
        let explain = |other: &&Batch| {
            let (cause, counts) =
                (format!("{name} waits for batch {}", other.name()), other.counts);
            if let Some(Problem { cause: refusal, hint, .. }) = &other.record.refusal {
                let problem = Problem::tasks(format!("{cause}, and {refusal}"), hint);
                return Obstacle { problem, is_final: true, is_routine: false };
            } else if counts.unfinished() == 0 {
                let cause = format!(
                    "{cause}, of which {} failed or cancelled",
                    counted(counts.failed + counts.cancelled, "task")
                );
                let hint = format!(
                    "`scavenge retry {}` runs them again; {name} follows by itself",
                    other.name()
                );
                return Obstacle {
                    problem: Problem::tasks(cause, hint),
                    is_final: true,
                    is_routine: false,
                };
            }
            match self.obstacle(other).filter(|_| counts.running == 0) {
                Some(mut inner) => {
                    inner.problem.cause = format!("{cause}, and {}", inner.problem.cause);
                    inner
                }
                None => Obstacle {
                    is_routine: true,
                    ..passing(cause, "it starts when that one is done")
                },
            }
        };
        awaited.iter().map(explain).max_by_key(|it| (it.is_final, !it.is_routine))
    }
}
