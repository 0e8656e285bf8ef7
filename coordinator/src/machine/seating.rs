//! What placement remembers from one round to the next.
//!
//! Seats are reserved for a wide task or a gang, so that smaller tasks behind it do not starve it.
//! A reservation binds only less urgent tasks, and a task starts only with all of its seats, so no
//! two can deadlock. It lapses now and then, and lets other tasks have the idle seats.

use super::format::WorkerSeat;
use scavenge_common::ids::{BatchId, WorkerId};
use scavenge_common::seats::Needs;
use scavenge_common::time::{Timestamp, seconds};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How long a reservation lasts at first. The term doubles at each lapse, so that in the end it
/// outlasts the longest of the tasks in the way.
const FIRST_TERM: Duration = seconds(15 * 60);

#[derive(Default)]
pub struct Seating {
    reservations: BTreeMap<BatchId, Reservation>,
    /// The workers that have had a task seated since the last round.
    newly_seated: BTreeSet<WorkerId>,
    /// Whether the last round left a task that waits for nothing but time to pass.
    waits_for_time: bool,
}

/// Seats kept for the most urgent of a batch's tasks that lack seats. A batch has one at most.
pub struct Reservation {
    pub needs: Needs,
    pub seats: Vec<WorkerSeat>,
    pub since: Timestamp,
    term: Duration,
}

impl Reservation {
    pub fn has_lapsed(&self, now: Timestamp) -> bool {
        self.since + self.term <= now
    }
}

impl Seating {
    pub fn reservation(&self, batch: BatchId) -> Option<&Reservation> {
        self.reservations.get(&batch)
    }

    pub fn reservations(&self) -> impl Iterator<Item = (BatchId, &Reservation)> {
        self.reservations.iter().map(|(batch, reservation)| (*batch, reservation))
    }

    pub fn reserve(
        &mut self,
        batch: BatchId,
        needs: Needs,
        seats: Vec<WorkerSeat>,
        now: Timestamp,
    ) {
        let term = self.reservation(batch).map_or(FIRST_TERM, |held| held.term);
        self.reservations.insert(batch, Reservation { needs, seats, since: now, term });
    }

    /// Ends the batch's reservation if it was for these needs, as a task that has them is starting.
    pub fn release(&mut self, batch: BatchId, needs: Needs) {
        if self.reservation(batch).is_some_and(|held| held.needs == needs) {
            self.reservations.remove(&batch);
        }
    }

    pub fn release_all_but(&mut self, batches: &[BatchId]) {
        self.reservations.retain(|batch, _| batches.contains(batch));
    }

    pub fn needs_round(&self, now: Timestamp) -> bool {
        self.waits_for_time
            || self.reservations.values().any(|reservation| reservation.has_lapsed(now))
    }

    pub fn note_seated(&mut self, worker: WorkerId) {
        self.newly_seated.insert(worker);
    }

    pub fn newly_seated(&self) -> impl Iterator<Item = WorkerId> {
        self.newly_seated.iter().copied()
    }

    pub fn end_round(&mut self, waits_for_time: bool, now: Timestamp) {
        self.waits_for_time = waits_for_time;
        self.newly_seated.clear();
        for lapsed in self.reservations.values_mut().filter(|it| it.has_lapsed(now)) {
            let term = lapsed.term.saturating_mul(2);
            *lapsed = Reservation { needs: lapsed.needs, seats: Vec::new(), since: now, term };
        }
    }
}
