//! What workers say of their running attempts: how long they have run, and to what limit.

use super::Queue;
use super::batch::Batch;
use scavenge_common::ids::{AttemptId, BatchId, WorkerId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::Stall;
use scavenge_common::protocol::worker::{Activity, ToWorker};
use scavenge_common::time::seconds;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

const TIMES_THE_USUAL: u32 = 5;
const SHORTEST_STALL: Duration = seconds(60);

impl Queue {
    /// Of the first of its members that is running.
    pub(in crate::machine) fn activity(&self, batch: &Batch, number: u32) -> Option<Activity> {
        let task = batch.task(number)?;
        task.lease()?.holders().find_map(|(rank, worker, _)| {
            let worker = self.workers.get(&worker).filter(|worker| worker.linked)?;
            let attempt = AttemptId { rank, ..batch.id_of(number).attempt(task.attempts) };
            let activity =
                worker.activity.get(&attempt).filter(|_| worker.seats.contains_key(&attempt))?;
            Some(activity.after(self.now.since(worker.heard)))
        })
    }

    pub(in crate::machine) fn stall(&self, batch: &Batch, number: u32) -> Option<Stall> {
        let usual = batch.duration_within(80).max(batch.limits().estimate)?;
        let activity = self.activity(batch, number)?;
        let (task, attempt) = (self.label(batch.id_of(number)), batch.task(number)?.attempts);
        (activity.elapsed >= usual.saturating_mul(TIMES_THE_USUAL).max(SHORTEST_STALL))
            .then_some(Stall { task, attempt, usual, activity })
    }

    /// Of the tasks that `is_meant` accepts, the longest first.
    pub(in crate::machine) fn stalls(
        &self,
        batch: &Batch,
        is_meant: impl Fn(u32) -> bool,
    ) -> Vec<Stall> {
        let numbers = self.seated(batch).into_iter().filter(|number| is_meant(*number));
        let mut stalls: Vec<Stall> = numbers.filter_map(|it| self.stall(batch, it)).collect();
        stalls.sort_by_key(|stall| Reverse(stall.activity.elapsed));
        stalls
    }

    /// The numbers of the batch's tasks that hold a seat.
    pub(in crate::machine) fn seated(&self, batch: &Batch) -> BTreeSet<u32> {
        if batch.counts.running == 0 {
            return BTreeSet::new();
        }
        let attempts = self.workers.values().flat_map(|worker| worker.seats.keys());
        attempts.filter(|it| it.task.batch == batch.record.id).map(|it| it.task.number).collect()
    }

    /// Holds the batch's running attempts to its new terms.
    pub(super) fn amend_batch(&mut self, batch: BatchId) {
        let Some(terms) = self.batches.get(&batch).map(|it| it.limits().terms()) else { return };
        let mut held = Vec::new();
        for (id, worker) in &self.workers {
            let own = worker.attempts.iter().filter(|attempt| attempt.task.batch == batch);
            held.extend(own.map(|attempt| (*id, worker.info.edition, *attempt)));
        }
        for (worker, edition, attempt) in held {
            if edition >= 2 {
                self.send(worker, ToWorker::Amend(attempt, terms));
            } else if self.remarks.is_empty() {
                self.remarks.push(Problem::pool(
                    "workers of an older scavenge keep the --timeout that their tasks began with, and ignore --keep-checkpoint",
                    "`scavenge stop` ends them; then run this command again",
                ));
            }
        }
    }

    /// The same for those that a heartbeat shows to have missed them.
    pub(super) fn amend_stragglers(
        &mut self,
        worker: WorkerId,
        activity: &[(AttemptId, Activity)],
    ) {
        for (attempt, activity) in activity {
            let wanted = self.batches.get(&attempt.task.batch).map(|it| it.limits().terms());
            if let Some(terms) = wanted.filter(|terms| *terms != activity.terms) {
                self.send(worker, ToWorker::Amend(*attempt, terms));
            }
        }
    }
}
