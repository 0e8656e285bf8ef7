//! All that `status` and `run` should tell the user.

use crate::machine::Machine;
use crate::machine::queue::batch::Batch;
use scavenge_common::problem::Problem;
use scavenge_common::time::seconds;
use std::time::Duration;

const SLOW_SETUP: Duration = seconds(10);

fn loss_in(batch: &Batch) -> Option<Problem> {
    let (number, loss) = batch.record.loss?;
    Some(loss.problem(&format!("{}/{number}", batch.name())))
}

impl Machine {
    /// All that the user should know of these batches and of the pool around them.
    pub(in crate::machine) fn notices<'a>(
        &self,
        batches: impl Iterator<Item = &'a Batch>,
        with_routine: bool,
    ) -> Vec<Problem> {
        let mut notices = Vec::new();
        let mut add = |problem: Problem| {
            if !notices.contains(&problem) {
                notices.push(problem);
            }
        };
        if let Some(cause) = &self.queue.stuck_chore {
            add(Problem::pool(cause, "mend that; the coordinator keeps trying, and loses nothing"));
        }
        for (place, _) in self.queue.quarantines() {
            add(Problem::pool(
                format!("{place} is quarantined: it failed tasks that succeeded elsewhere"),
                format!(
                    "this ends within an hour, or with `scavenge quarantine lift {}`",
                    place.node
                ),
            ));
        }
        self.retired_seats().for_each(&mut add);
        for batch in batches {
            self.slow_setup(batch)
                .into_iter()
                .chain(batch.record.refusal.clone())
                .for_each(&mut add);
            if batch.counts.unfinished() > 0 {
                self.remarks_on(batch).for_each(&mut add);
            }
            loss_in(batch).into_iter().for_each(&mut add);
            if batch.counts.waiting == 0 {
                continue;
            }
            let troubles = self.fleets_for(batch).filter_map(|fleet| self.trouble_of(fleet));
            self.obstacle(batch)
                .filter(|it| with_routine || !it.is_routine)
                .into_iter()
                .chain(troubles)
                .for_each(|it| add(it.problem));
        }
        notices
    }

    pub(in crate::machine) fn remarks_on(&self, batch: &Batch) -> impl Iterator<Item = Problem> {
        let shares = batch.limits().mps || batch.limits().needs.is_a_share();
        self.queue.remarks.iter().filter(move |_| shares).cloned().chain(loss_in(batch))
    }

    pub(in crate::machine) fn retired_seats(&self) -> impl Iterator<Item = Problem> {
        self.queue.workers.values().flat_map(|worker| {
            worker.retired.iter().map(|(attempt, _)| {
                Problem::pool(
                    format!(
                        "a process of {} on {} cannot be killed, so its seat is retired",
                        self.queue.label(attempt.task),
                        worker.info.node
                    ),
                    "a hung file system or GPU driver does this, so tell the administrators; the \
                     seat comes back if the process ends",
                )
            })
        })
    }

    fn slow_setup(&self, batch: &Batch) -> Option<Problem> {
        let (id, name) = (batch.record.id, batch.name());
        let preparing = self.queue.workers.values().filter(|worker| worker.preparing.contains(&id));
        let waiting = preparing.flat_map(|it| it.attempts.iter()).filter(|it| it.task.batch == id);
        let since =
            waiting.filter_map(|it| Some(self.queue.task(it.task)?.lease()?.since)).min()?;
        (self.queue.now.since(since) > SLOW_SETUP).then(|| {
            Problem::pool(
                format!("tasks of {name} are waiting for their --setup, which is still running"),
                format!("what it prints is in the pool's logs/{name}/setup.NODE.log"),
            )
        })
    }
}
