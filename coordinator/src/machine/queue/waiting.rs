//! The order in which one batch's tasks start.

use super::Queue;
use super::task::{State, Task, Turn};
use scavenge_common::ids::TaskId;
use scavenge_common::time::Timestamp;
use std::collections::BTreeSet;

/// Lower goes first, across batches too: the time at which a task joined the line, or zero to
/// jump it.
pub type Rank = Timestamp;

/// An index over the tasks' [`Turn`]s. Fresh tasks cost nothing here.
#[derive(Default)]
pub struct Line {
    /// No fresh task has a lower index.
    fresh_from: usize,
    pub fresh: u64,
    returned: BTreeSet<(Rank, u32)>,
    delayed: BTreeSet<(Timestamp, u32)>,
}

impl Line {
    pub fn join(&mut self, number: u32, turn: Turn) {
        match turn {
            Turn::Fresh => {
                self.fresh += 1;
                self.fresh_from = self.fresh_from.min(number as usize - 1);
            }
            Turn::First => _ = self.returned.insert((Timestamp(0), number)),
            Turn::Back(since) => _ = self.returned.insert((since, number)),
            Turn::After(time) => _ = self.delayed.insert((time, number)),
        }
    }

    pub fn leave(&mut self, number: u32, turn: Turn) {
        match turn {
            Turn::Fresh => self.fresh -= 1,
            Turn::First => _ = self.returned.remove(&(Timestamp(0), number)),
            Turn::Back(since) => _ = self.returned.remove(&(since, number)),
            Turn::After(time) => _ = self.delayed.remove(&(time, number)),
        }
    }

    pub fn skip_to_fresh(&mut self, tasks: &[Option<Box<Task>>]) {
        let is_taken = |task: &Option<Box<Task>>| {
            task.as_ref().is_some_and(|it| it.state != State::Waiting(Turn::Fresh))
        };
        while tasks.get(self.fresh_from).is_some_and(is_taken) {
            self.fresh_from += 1;
        }
    }

    /// The tasks that could start now, in order. The first fresh one stands for them all.
    pub fn ready(&self, fresh_rank: Rank) -> impl Iterator<Item = (Rank, u32)> {
        let fresh = (self.fresh > 0).then_some((fresh_rank, self.fresh_from as u32 + 1));
        let (ahead, behind) =
            (self.returned.range(..(fresh_rank, 0)), self.returned.range((fresh_rank, 0)..));
        ahead.copied().chain(fresh).chain(behind.copied())
    }
}

impl Queue {
    /// Whether tasks that cannot start now will become ready with no help from the user.
    pub(in crate::machine) fn expects_work(&self) -> bool {
        let backs_off = |batch: &super::Batch| !batch.line.delayed.is_empty() && !batch.is_paused();
        self.disk_is_full() || self.batches.values().any(backs_off)
    }

    pub(super) fn end_backoffs(&mut self) {
        let mut due = Vec::new();
        for (&batch, tasks) in &self.batches {
            let delayed = tasks.line.delayed.range(..=(self.now, u32::MAX));
            due.extend(delayed.map(|&(_, number)| TaskId { batch, number }));
        }
        for id in due {
            // A restart would find the time passed too, so this needs no write.
            self.change(id, |task| task.state = State::Waiting(Turn::First));
        }
    }
}
