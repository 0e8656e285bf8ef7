//! A container that does not start is the fault of a worker or of the whole batch, never of a task.

use super::Queue;
use scavenge_common::ids::{BatchId, WorkerId};
use scavenge_common::text::harmless;

/// In a batch that has worked, this many pilots in a row show that it is not their nodes.
const UNFIT_THAT_PAUSE: u32 = 3;

impl Queue {
    /// Keeps the batch off that worker, and pauses it if no other is likely to do better.
    pub(super) fn set_aside(&mut self, id: BatchId, worker: WorkerId, cause: &str) {
        let Some(batch) = self.batches.get_mut(&id).filter(|it| !it.unfit.contains(&worker)) else {
            return;
        };
        batch.unfit.retain(|known| self.workers.contains_key(known));
        batch.unfit.push(worker);
        batch.unfit_in_a_row += 1;
        let mut others = self.workers.iter().filter(|(other, _)| !batch.unfit.contains(other));
        let has_hope =
            others.any(|(_, other)| other.takes_tasks() && batch.may_run_on(&other.info));
        let is_replaced = self.workers.get(&worker).is_some_and(|it| it.info.pilot.is_some());
        let has_worked = batch.counts.done > batch.record.done_before;
        let line = format!("the container of {} cannot start: {}", batch.name(), harmless(cause));
        if !(has_hope || (is_replaced && has_worked && batch.unfit_in_a_row < UNFIT_THAT_PAUSE)) {
            batch.record.breakdown = Some(cause.to_owned());
            self.save_batch(id);
        }
        self.log(line);
    }
}
