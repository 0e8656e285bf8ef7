//! Taking assignments, and starting each when its seat is really free.

use super::attempt::{Attempt, Phase};
use super::spares::Spare;
use super::{
    Effect, Exit, Launch, Machine, PrepareError, Prepared, Prerequisite, Status, Step, Work,
};
use scavenge_common::ids::AttemptId;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::{Assignment, OutputSummary};
use scavenge_common::seats::Seat;
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use std::sync::Arc;

const FINISHED_KEPT: usize = 16_384;

impl Machine {
    pub(super) fn take(&mut self, mut assignment: Assignment) {
        let id = assignment.attempt;
        // The coordinator does not know that an idle worker is leaving, and would answer each task
        // handed back with another. The goodbye hands them all back.
        let leaves_unannounced = self.leaving.as_ref().is_some_and(|it| !it.wants_replacing);
        if leaves_unannounced || self.known.contains(&id) {
            return;
        }
        let Some(spec) = self.prerequisites.spec_of(&mut assignment) else {
            // When it sees that we lack the assignment, the coordinator resends it with its spec.
            return self.heartbeat();
        };
        self.known.insert(id);
        let work = Work { assignment, spec };
        if work.assignment.is_spare {
            return self.spares.push_back(Spare { work, since: self.now });
        }
        let mut attempt = Attempt::new(work, self.now);
        if self.leaving.is_some() {
            attempt.hand_back_if_queued(self.now);
        }
        self.attempts.insert(id, attempt);
    }

    pub(super) fn advance_attempts(&mut self) {
        let (limit, now) = (self.time_limit(), self.now);
        self.retire_stuck_seats();
        self.keep_off_yielded_gpus();
        self.effects.extend(self.attempts.values_mut().filter_map(|it| it.advance(limit, now)));
        if self.attempts.values().any(|attempt| attempt.is_out_of_time()) {
            self.attempts
                .values_mut()
                .for_each(|it| it.evict_if_awaiting_gang(Eviction::TimeLimit, self.now));
            self.begin_leaving("its time limit is near", true);
        }
        self.hand_back_overdue_spares();
        self.finishing.advance(now, &mut self.effects);
        let due = self.attempts.iter().filter_map(|(id, it)| Some((*id, it.next_step()?)));
        for (id, step) in due.collect::<Vec<_>>() {
            self.start(id, step);
        }
        self.effects.extend(self.warm.retire_idle(self.leaving.is_some(), now));
        let jobs = self.attempts.values().map(|attempt| &*attempt.work).chain(self.warm.works());
        self.effects.extend(self.prerequisites.tidy(jobs, self.config.cache_bytes, now));
    }

    fn start(&mut self, id: AttemptId, step: Step) {
        let Some(attempt) = self.attempts.get(&id) else { return };
        let (work, is_seated) = (attempt.work.clone(), attempt.is_seated());
        let Some(prepared) = self.prerequisites.ask(&work, &mut self.effects) else { return };
        if step == Step::Command && self.awaits_recovery(&work) {
            return;
        }
        let is_warm = work.spec.options.execution.warm && step == Step::Command;
        let mut warm = is_warm.then(|| self.warm.reuse(&work)).flatten();
        let room = self.room_for(work.assignment.seat, &prepared);
        if !(is_seated || warm.is_some() || self.clear_seat(room)) {
            return;
        }
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if is_warm {
            attempt.warm = Some(*warm.get_or_insert_with(|| self.warm.add(work.clone())));
        }
        attempt.start(step, self.now);
        let rendezvous = attempt.rendezvous();
        self.effects.push(Effect::Start(Launch {
            work,
            step,
            prepared,
            warm,
            rendezvous,
            time: self.now,
        }));
    }

    /// Retires idle warm processes that are in the way, and returns whether `seat` is free. The
    /// coordinator frees a seat when it gives an attempt up, which may be long before the attempt's
    /// processes are gone, and knows nothing of warm processes.
    fn clear_seat(&mut self, seat: Seat) -> bool {
        let cold = self.attempts.values().filter(|it| it.is_seated() && it.warm.is_none());
        let mut taken: Vec<Seat> = cold.map(|attempt| attempt.work.assignment.seat).collect();
        taken.extend(self.retired.seats());
        let capacity = self.config.info.capacity;
        self.effects.extend(self.warm.make_room(seat, &taken, capacity));
        taken.extend(self.warm.works().map(|work| work.assignment.seat));
        capacity.admits(seat, &taken)
    }

    pub(super) fn prepared(
        &mut self,
        key: Prerequisite,
        outcome: Result<Arc<Prepared>, PrepareError>,
    ) {
        match outcome.as_deref() {
            Err((failure, log_tail)) => {
                let queued =
                    self.attempts.values_mut().filter(|it| matches!(it.phase, Phase::Queued));
                for attempt in queued.filter(|it| Prerequisite::of(&it.work).any(|own| own == key))
                {
                    attempt.fail(failure.clone(), log_tail.clone(), self.now);
                }
            }
            Ok(Prepared::Mps { remark: Some(remark), .. }) => self.remark(remark),
            Ok(_) => {}
        }
        self.prerequisites.settle(key, outcome.ok());
    }

    /// Passes a remark on to the user, once.
    pub(super) fn remark(&mut self, remark: &Problem) {
        if !self.remarks.contains(remark) {
            self.effects.push(Effect::Log(remark.cause.clone()));
            self.remarks.push(remark.clone());
            self.heartbeat();
        }
    }

    pub(super) fn exited(&mut self, id: AttemptId, exit: Exit) {
        if self.reopen_seat(id) {
            return;
        }
        if exit.details.has_upset_mps {
            self.contain_fault(id);
        }
        let is_warned = self.leaving.as_ref().is_some_and(|leaving| leaving.is_preempted);
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let may_be_spoilt =
            exit.status == Status::Failed(Failure::Declined) && !exit.details.keeps_process;
        let failed = may_be_spoilt.then_some(id.task);
        if attempt.exited(exit, is_warned, self.now) {
            return self.start(id, Step::Until);
        }
        if self.leaving.is_some() {
            attempt.hand_back_if_queued(self.now);
        }
        if let Some(warm) = attempt.warm.take() {
            self.effects.extend(self.warm.release(warm, failed, self.now));
        }
        if attempt.claimed_seat().is_none()
            && let Some(attempt) = self.attempts.remove(&id)
        {
            let news = self.hand_seat_to_spare(&attempt);
            self.effects.push(Effect::Send(news));
            self.finishing.insert(id, attempt);
        }
    }

    pub(super) fn collected(&mut self, id: AttemptId, verdict: Verdict, summary: OutputSummary) {
        let Some(attempt) = self.finishing.remove(id).or_else(|| self.attempts.remove(&id)) else {
            return;
        };
        if self.finished.len() == FINISHED_KEPT {
            self.finished.pop_front().map(|oldest| self.known.remove(&oldest));
        }
        self.finished.push_back(id);
        self.idle_since = self.now;
        self.effects.push(self.outbox.add(attempt.into_report(verdict, summary), self.now));
    }
}
