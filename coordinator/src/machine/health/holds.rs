//! Tasks whose pilots were held for using too much, where the next pilot gets no more.
//!
//! To its worker such a hold is a preemption, which costs a task nothing. It shows only in a later
//! listing, so it is the task's next eviction that counts as the loss of a worker.

use scavenge_common::ids::{JobId, TaskId};
use std::collections::VecDeque;

const MOST_KEPT: usize = 1000;

#[derive(Default)]
pub struct Holds {
    /// The latest evictions, each with its pilot and whether that was held.
    evicted: VecDeque<(TaskId, JobId, bool)>,
}

impl Holds {
    /// Takes in an eviction. Returns whether the task's last one was a hold.
    pub fn note_eviction(&mut self, task: TaskId, pilot: JobId) -> bool {
        let last =
            self.evicted.iter().position(|it| it.0 == task).and_then(|at| self.evicted.remove(at));
        self.evicted.push_front((task, pilot, false));
        self.evicted.truncate(MOST_KEPT);
        last.is_some_and(|it| it.2)
    }

    pub fn note_hold(&mut self, pilot: JobId) {
        self.evicted.iter_mut().filter(|it| it.1 == pilot).for_each(|it| it.2 = true);
    }
}
