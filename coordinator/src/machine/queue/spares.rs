//! Sending short tasks ahead, so that a seat does not wait for a round trip and a sync after each.
//!
//! A spare has no seat. Its worker gives it that of the next task of its batch to succeed there, or
//! hands it back. Until then it shows as waiting, and losing it is no eviction.

use super::Queue;
use super::batch::Batch;
use super::task::{Lease, State, Task};
use scavenge_common::ids::{AttemptId, BatchId, WorkerId};
use scavenge_common::seats::Seat;
use scavenge_common::time::seconds;
use std::time::Duration;

/// Beside longer tasks a round trip is nothing, and a spare could miss a seat elsewhere.
const LONGEST_TASK: Duration = seconds(1);
/// How much work each seat has in hand.
const RESERVE: Duration = Duration::from_millis(100);

impl Batch {
    fn spares_for_a_seat(&self) -> usize {
        let is_simple = !self.limits().resumes() && self.limits().gang.is_none();
        let usual = self.duration_within(80).filter(|usual| is_simple && *usual <= LONGEST_TASK);
        usual.map_or(0, |it| (RESERVE.as_millis() / it.as_millis().max(1)).max(1) as usize)
    }
}

impl Queue {
    /// `blocked` are the batches that wait for seats, the most urgent first.
    pub(super) fn send_spares(&mut self, blocked: &[BatchId]) {
        let batches = || blocked.iter().filter_map(|id| self.batches.get(id));
        if batches().all(|batch| batch.spares_for_a_seat() == 0) {
            return;
        }
        let search = self.search();
        let lack = |worker: &WorkerId| {
            // A seat that comes free is for the most urgent batch that could use it.
            let batch = batches().find(|batch| search.suits(batch, *worker))?;
            let state = self
                .workers
                .get(worker)
                .filter(|it| it.info.edition > 0 && !self.is_doubted(&it.info.node))?;
            let seats = state.seats.keys().filter(|id| id.task.batch == batch.record.id).count();
            Some((
                *worker,
                batch.record.id,
                (seats * batch.spares_for_a_seat()).checked_sub(state.spares.len())?,
            ))
        };
        let lacks: Vec<_> = self.restless.iter().filter_map(lack).collect();
        for (worker, batch, count) in lacks {
            for _ in 0..count {
                // One with a past may have wishes as to where it runs.
                let next = self.batches.get(&batch).and_then(|it| Some((it, it.ready().next()?)));
                let Some((batch, (_, number, _))) =
                    next.filter(|(_, (.., task))| task.trouble.is_none())
                else {
                    break;
                };
                let (id, lease) = (
                    batch.id_of(number),
                    Lease { is_spare: true, ..Lease::alone((worker, Seat::default()), self.now) },
                );
                self.begin(id, lease);
            }
        }
    }

    /// Its number is on disk already, and each heartbeat repeats this, so it needs no write.
    pub(super) fn seat_spare(&mut self, attempt: AttemptId, seat: Seat) {
        let is_spare = |task: &Task| task.attempts == attempt.number && task.is_spare();
        if self.task(attempt.task).is_some_and(is_spare) {
            let now = self.now;
            self.change(attempt.task, |task| {
                if let State::Running(lease) = &mut task.state {
                    (lease.seat, lease.since, lease.is_spare) = (seat, now, false);
                }
            });
        }
    }
}
