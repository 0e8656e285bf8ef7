//! Seats that are out of use, as a process in them will not die. One that waits for a hung file
//! system or GPU driver does not, even of SIGKILL.

use super::attempt::Phase;
use super::warm::Stuck;
use super::{Effect, Machine};
use scavenge_common::ids::AttemptId;
use scavenge_common::seats::Seat;
use std::collections::BTreeMap;

/// The retired seats, by the attempt that was in each, with its warm process if it had one.
#[derive(Default)]
pub(super) struct RetiredSeats(BTreeMap<AttemptId, (Seat, Option<Stuck>)>);

impl RetiredSeats {
    pub fn all(&self) -> impl Iterator<Item = (AttemptId, Seat)> {
        self.0.iter().map(|(id, (seat, _))| (*id, *seat))
    }

    pub fn seats(&self) -> impl Iterator<Item = Seat> {
        self.all().map(|(_, seat)| seat)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Machine {
    /// Ends the attempts that a kill has not ended, and hands back those that wait for their seats.
    pub(super) fn retire_stuck_seats(&mut self) {
        let before = self.retired.0.len();
        for (id, attempt) in &mut self.attempts {
            if attempt.abandon_if_due(self.now) {
                let warm = attempt.warm.take().and_then(|warm| self.warm.set_aside(warm));
                self.retired.0.insert(*id, (attempt.work.assignment.seat, warm));
                let line = format!(
                    "{} cannot be killed, so its seat is retired",
                    attempt.work.task_name()
                );
                self.effects.push(Effect::Log(line));
            }
        }
        if self.retired.is_empty() {
            return;
        }
        let (retired, capacity) = (Vec::from_iter(self.retired.seats()), self.config.info.capacity);
        for attempt in self.attempts.values_mut().filter(|it| matches!(it.phase, Phase::Queued)) {
            if !capacity.admits(attempt.work.assignment.seat, &retired) {
                attempt.hand_back_if_queued(self.now);
            }
        }
        if self.retired.0.len() > before {
            self.heartbeat();
        }
    }

    /// Frees the seat of an attempt whose processes have gone after all. True if the seat was
    /// retired.
    pub(super) fn reopen_seat(&mut self, id: AttemptId) -> bool {
        let Some((_, warm)) = self.retired.0.remove(&id) else { return false };
        self.effects.extend(warm.map(|warm| self.warm.retire_at_last(warm)));
        self.effects.push(Effect::Log("a retired seat is free again".to_owned()));
        self.idle_since = self.now;
        self.heartbeat();
        true
    }
}
