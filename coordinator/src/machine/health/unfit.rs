//! A container that does not start is the fault of a worker or of the whole batch, never of a task.

use scavenge_common::ids::{BatchId, WorkerId};
use std::collections::BTreeMap;

/// For each batch, the workers that could not start its container.
#[derive(Default)]
pub struct Unfit(BTreeMap<BatchId, Refusals>);

#[derive(Default)]
struct Refusals {
    workers: Vec<WorkerId>,
    /// How many workers have failed to start the container since the batch's last success.
    in_a_row: u32,
}

impl Unfit {
    pub fn contains(&self, batch: BatchId, worker: WorkerId) -> bool {
        self.0.get(&batch).is_some_and(|refusals| refusals.workers.contains(&worker))
    }

    /// Marks the worker as unfit for the batch. Returns how many workers that makes in a row.
    pub fn add(
        &mut self,
        batch: BatchId,
        worker: WorkerId,
        is_present: impl Fn(WorkerId) -> bool,
    ) -> u32 {
        let refusals = self.0.entry(batch).or_default();
        refusals.workers.retain(|known| is_present(*known));
        refusals.workers.push(worker);
        refusals.in_a_row += 1;
        refusals.in_a_row
    }

    pub fn note_success(&mut self, batch: BatchId) {
        self.0.entry(batch).and_modify(|refusals| refusals.in_a_row = 0);
    }

    pub fn forget(&mut self, batch: BatchId) {
        self.0.remove(&batch);
    }
}
