//! Tasks that were sent ahead, each waiting for the seat of a task of its batch that succeeds.

use super::attempt::{Attempt, Phase};
use super::{Job, Machine};
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::worker::FromWorker;
use scavenge_common::time::{Timestamp, seconds};
use std::time::Duration;

/// After this, the tasks ahead of it are longer than was thought, and it may do better elsewhere.
const PATIENCE: Duration = seconds(2);
const BUNDLING: Duration = Duration::from_millis(8);

pub(super) struct Spare {
    pub job: Job,
    pub since: Timestamp,
}

impl Machine {
    /// How long what it says may gather. Each bundle costs the coordinator a sync, and there is no
    /// hurry while the seats have work in hand.
    pub fn bundling_time(&self) -> Duration {
        let is_supplied =
            self.spares.len() > self.attempts.len() * 4 || self.relieved_after > BUNDLING * 4;
        if is_supplied && self.leaving.is_none() { BUNDLING } else { Duration::ZERO }
    }

    /// Gives the seat that `attempt` has left to a spare, if one may have it.
    pub(super) fn relieve(&mut self, attempt: &Attempt) -> FromWorker {
        let finished = &attempt.job;
        let (id, seat) = (finished.assignment.attempt, finished.assignment.seat);
        // The coordinator may have given that seat away.
        let is_promised = self.attempts.values().any(|it| matches!(it.phase, Phase::Queued));
        let is_alike = |spare: &Spare| {
            let assignment = &spare.job.assignment;
            (assignment.attempt.task.batch, assignment.revision)
                == (id.task.batch, finished.assignment.revision)
        };
        let next = self.spares.iter().position(is_alike).filter(|_| !is_promised);
        let Some(Spare { mut job, .. }) = next.and_then(|at| self.spares.remove(at)) else {
            self.relieved_after = Duration::ZERO;
            return FromWorker::Vacated(id);
        };
        self.relieved_after = attempt.took();
        job.assignment.seat = seat;
        let spare = job.assignment.attempt;
        self.attempts.insert(spare, Attempt::new(job, self.now));
        FromWorker::Relieved(id, spare, seat)
    }

    pub(super) fn recall_spare(&mut self, id: AttemptId) {
        let at = self.spares.iter().position(|spare| spare.job.assignment.attempt == id);
        at.and_then(|at| self.spares.remove(at)).into_iter().for_each(|it| self.hand_back(it));
    }

    pub(super) fn hand_back_stranded_spares(&mut self) {
        let is_stranded =
            |spare: &&Spare| self.leaving.is_some() || spare.since + PATIENCE <= self.now;
        let count = self.spares.iter().take_while(is_stranded).count();
        let stranded: Vec<Spare> = self.spares.drain(..count).collect();
        stranded.into_iter().for_each(|spare| self.hand_back(spare));
    }

    pub(super) fn next_stranding(&self) -> Option<Timestamp> {
        self.spares.front().map(|spare| spare.since + PATIENCE)
    }

    fn hand_back(&mut self, Spare { job, .. }: Spare) {
        let (id, mut attempt) = (job.assignment.attempt, Attempt::new(job, self.now));
        attempt.hand_back_if_queued();
        self.ending.insert(id, attempt);
    }
}
