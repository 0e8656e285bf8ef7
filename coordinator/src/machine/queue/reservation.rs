//! Keeping seats for a wide task or a gang, so that smaller tasks behind it do not starve it.
//!
//! A reservation binds only less urgent tasks, and a task starts only with all of its seats, so no
//! two can deadlock.
//! A reservation lapses now and then, and lets other tasks have the idle seats.

use super::Queue;
use super::task::Berth;
use scavenge_common::ids::{TaskId, WorkerId};
use scavenge_common::seats::Seat;
use scavenge_common::time::{Timestamp, seconds};
use std::time::Duration;

/// Doubled at each lapse, so that it outlasts the longest of the tasks in the way in the end.
const FIRST_TERM: Duration = seconds(15 * 60);

pub struct Reservation {
    berths: Vec<Berth>,
    since: Timestamp,
    term: Duration,
}

impl Reservation {
    pub(super) fn has_lapsed(&self, now: Timestamp) -> bool {
        self.since + self.term <= now
    }

    pub(super) fn renew_if_lapsed(&mut self, now: Timestamp) {
        if self.has_lapsed(now) {
            *self = Self { berths: Vec::new(), since: now, term: self.term.saturating_mul(2) };
        }
    }

    /// The seats that will be in use on a worker once the tasks in the way have ended: the
    /// reserved ones, and those of the tasks that have started since.
    pub(super) fn claims(&self, queue: &Queue, worker: WorkerId) -> Vec<Seat> {
        let own = self.berths.iter().filter(|(id, _)| *id == worker).map(|(_, seat)| *seat);
        let mut claims: Vec<Seat> = own.collect();
        if !claims.is_empty() {
            let later = queue.seats_by_age(worker).into_iter().filter(|it| it.0 >= self.since);
            claims.extend(later.map(|(_, seat)| seat));
        }
        claims
    }
}

impl Queue {
    /// False if its reservation has just lapsed, or the present workers could never seat the task.
    pub(super) fn reserve(&mut self, id: TaskId) -> bool {
        let (Some(batch), Some(task)) = (self.batches.get(&id.batch), self.task(id)) else {
            return false;
        };
        let (search, wanted) = (self.search(), batch.limits().members() as usize);
        let held = self.reservations.get(&id.batch);
        if held.is_some_and(|held| held.has_lapsed(self.now)) {
            return false;
        }
        let is_there =
            |(worker, _): &Berth| search.seat_beside(batch, task, *worker, &[]).is_some();
        if held.is_some_and(|it| it.berths.len() == wanted && it.berths.iter().all(is_there)) {
            return true;
        }
        // Each seat, with the number of tasks that must end first. The oldest will end soonest.
        let mut offers: Vec<(usize, Berth)> = Vec::new();
        for &worker in self.workers.keys() {
            let running = self.seats_by_age(worker);
            let (mut ended, mut own) = (0, Vec::new());
            while ended <= running.len() && own.len() < wanted {
                let staying = running[ended..].iter().map(|(_, seat)| *seat);
                let taken: Vec<Seat> = staying.chain(own.iter().copied()).collect();
                match search.seat_beside(batch, task, worker, &taken) {
                    Some(seat) => {
                        offers.push((ended, (worker, seat)));
                        own.push(seat);
                    }
                    None => ended += 1,
                }
            }
        }
        if offers.len() < wanted {
            return false;
        }
        offers.sort_by_key(|(ended, _)| *ended);
        let berths = offers.into_iter().take(wanted).map(|(_, berth)| berth).collect();
        let term = held.map_or(FIRST_TERM, |held| held.term);
        self.reservations.insert(id.batch, Reservation { berths, since: self.now, term });
        true
    }

    fn seats_by_age(&self, worker: WorkerId) -> Vec<(Timestamp, Seat)> {
        let attempts = self.workers.get(&worker).into_iter().flat_map(|worker| &worker.seats);
        let seats =
            attempts.filter_map(|(id, seat)| Some((self.task(id.task)?.lease()?.since, *seat)));
        let mut seats: Vec<_> = seats.collect();
        seats.sort_by_key(|(since, _)| *since);
        seats
    }
}
