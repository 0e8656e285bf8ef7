//! Tasks that were sent ahead, each waiting for the seat of a task of its batch that succeeds.

use super::attempt::{Attempt, Phase};
use super::{Effect, Machine, Work};
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::worker::{Assignment, FromWorker};
use scavenge_common::seats::Seat;
use scavenge_common::time::{Timestamp, seconds};
use std::time::Duration;

/// How long a spare waits. After this, the tasks ahead of it are longer than was thought, and it
/// may do better elsewhere.
const PATIENCE: Duration = seconds(2);
const BUNDLING: Duration = Duration::from_millis(20);

pub(super) struct Spare {
    pub work: Work,
    pub since: Timestamp,
}

impl Machine {
    /// How long the worker's messages may gather before they are sent. Each bundle costs the
    /// coordinator a sync, and there is no hurry while the seats have work in hand.
    pub fn bundling_time(&self) -> Duration {
        let is_supplied =
            self.spares.len() > self.attempts.len() * 8 || self.spare_started_after > BUNDLING * 3;
        if is_supplied && self.leaving.is_none() { BUNDLING } else { Duration::ZERO }
    }

    /// Gives the seat that `attempt` has left to a spare, if one may have it.
    pub(super) fn hand_seat_to_spare(&mut self, attempt: &Attempt) -> FromWorker {
        let id = attempt.work.assignment.attempt;
        let started = self.seat_a_spare(&attempt.work);
        self.spare_started_after = if started.is_some() { attempt.took() } else { Duration::ZERO };
        started.unwrap_or_else(|| {
            self.vacated.insert(id, attempt.work.clone());
            FromWorker::Vacated(id)
        })
    }

    /// A spare can arrive just after the seat that it was meant for was left. By the time that the
    /// coordinator acknowledges that task, it has given the seat away if it had anything for it.
    pub(super) fn fill_vacated_seat(&mut self, acknowledged: AttemptId) {
        let Some(finished) = self.vacated.remove(&acknowledged) else { return };
        if self.config.info.capacity.admits(finished.assignment.seat, &self.claimed_seats()) {
            let started = self.seat_a_spare(&finished);
            self.effects.extend(started.map(Effect::Send));
        }
    }

    fn seat_a_spare(&mut self, finished: &Work) -> Option<FromWorker> {
        // The coordinator may have given that seat away.
        if self.attempts.values().any(|it| matches!(it.phase, Phase::Queued)) {
            return None;
        }
        let kind = |it: &Assignment| (it.attempt.task.batch, it.revision.batch);
        let is_alike = |spare: &Spare| kind(&spare.work.assignment) == kind(&finished.assignment);
        let next = self.spares.iter().position(is_alike)?;
        let seat = self.seat_after(finished, &self.spares[next].work)?;
        let mut work = self.spares.remove(next)?.work;
        work.assignment.seat = seat;
        let spare = work.assignment.attempt;
        self.attempts.insert(spare, Attempt::new(work, self.now));
        Some(FromWorker::SpareStarted(finished.assignment.attempt, spare, seat))
    }

    /// The seat that a spare takes after `finished`. A spare with other needs gets a seat of its
    /// own size, on the same devices.
    fn seat_after(&self, finished: &Work, spare: &Work) -> Option<Seat> {
        let (left, needs) = (finished.assignment.seat, spare.spec.options.resources.needs);
        if needs == finished.spec.options.resources.needs {
            return Some(left);
        }
        self.config
            .info
            .capacity
            .find_seat(needs, &self.claimed_seats(), |at| left.devices.contains(at))
    }

    fn claimed_seats(&self) -> Vec<Seat> {
        let claimed = self.attempts.values().filter_map(|it| it.claimed_seat());
        claimed.chain(self.retired.seats()).collect()
    }

    pub(super) fn recall_spare(&mut self, id: AttemptId) {
        let at = self.spares.iter().position(|spare| spare.work.assignment.attempt == id);
        at.and_then(|at| self.spares.remove(at)).into_iter().for_each(|it| self.hand_back(it));
    }

    pub(super) fn hand_back_overdue_spares(&mut self) {
        let is_overdue =
            |spare: &&Spare| self.leaving.is_some() || spare.since + PATIENCE <= self.now;
        let count = self.spares.iter().take_while(is_overdue).count();
        let overdue: Vec<Spare> = self.spares.drain(..count).collect();
        overdue.into_iter().for_each(|spare| self.hand_back(spare));
    }

    pub(super) fn next_spare_timeout(&self) -> Option<Timestamp> {
        self.spares.front().map(|spare| spare.since + PATIENCE)
    }

    fn hand_back(&mut self, Spare { work, .. }: Spare) {
        let (id, mut attempt) = (work.assignment.attempt, Attempt::new(work, self.now));
        attempt.hand_back_if_queued(self.now);
        self.finishing.insert(id, attempt);
    }
}
