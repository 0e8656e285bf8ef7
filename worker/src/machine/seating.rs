//! Taking assignments, and starting each when its seat is really free.

use super::attempt::{Attempt, Phase};
use super::{Effect, Exit, Job, Machine, Prerequisite, Step};
use scavenge_common::environment::Environment;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::worker::{Assignment, Findings, FromWorker};
use scavenge_common::seats::Seat;
use scavenge_common::verdict::Verdict;
use std::sync::Arc;

const FINISHED_KEPT: usize = 1024;

impl Machine {
    pub(super) fn take(&mut self, mut assignment: Assignment) {
        let id = assignment.attempt;
        let is_known = self.attempts.contains_key(&id) || self.outbox.attempts().any(|it| it == id);
        if is_known || self.finished.contains(&id) {
            return;
        }
        let Some(spec) = self.prerequisites.spec_of(&mut assignment) else {
            // The coordinator sends it again, with its spec, when it sees that we lack it.
            return self.heartbeat();
        };
        let mut attempt = Attempt::new(Job { assignment, spec }, self.now);
        if self.leaving.is_some() {
            attempt.hand_back_if_queued();
        }
        self.attempts.insert(id, attempt);
    }

    pub(super) fn advance_attempts(&mut self) {
        let (limit, now) = (self.time_limit(), self.now);
        self.effects.extend(self.attempts.values_mut().filter_map(|it| it.advance(limit, now)));
        if self.attempts.values().any(Attempt::is_out_of_time) {
            self.begin_leaving("its time limit is near", true);
        }
        let queued = self.attempts.iter().filter(|(_, it)| matches!(it.phase, Phase::Queued));
        for id in queued.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.start(id, Step::Command);
        }
    }

    fn start(&mut self, id: AttemptId, step: Step) {
        // The coordinator frees a seat when it gives an attempt up, which may be long before the
        // attempt's processes are gone.
        let running = self.attempts.values().filter(|it| matches!(it.phase, Phase::Running { .. }));
        let taken: Vec<Seat> = running.map(|attempt| attempt.job.assignment.seat).collect();
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let Some(variables) = self.prerequisites.ask(&attempt.job, &mut self.effects) else {
            return;
        };
        if step == Step::Until
            || self.config.info.capacity.admits(attempt.job.assignment.seat, &taken)
        {
            attempt.start(step, self.now);
            self.effects.push(Effect::Start(attempt.job.clone(), step, variables));
        }
    }

    pub(super) fn prepared(&mut self, key: Prerequisite, outcome: Result<Arc<Environment>, Exit>) {
        if let Err(exit) = &outcome {
            let queued = self.attempts.values_mut().filter(|it| matches!(it.phase, Phase::Queued));
            let waiting = queued.filter(|attempt| Prerequisite::of(&attempt.job) == Some(key));
            waiting.for_each(|attempt| attempt.fail_setup(exit, self.now));
        }
        let in_use = self.attempts.values().filter_map(|attempt| Prerequisite::of(&attempt.job));
        self.prerequisites.settle(key, outcome.ok(), &in_use.collect::<Vec<_>>());
    }

    pub(super) fn exited(&mut self, id: AttemptId, exit: Exit) {
        let is_warned = self.leaving.as_ref().is_some_and(|leaving| leaving.is_preempted);
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if attempt.exited(exit, is_warned, self.now) {
            self.start(id, Step::Until);
        } else if attempt.claimed_seat().is_none() {
            self.effects.push(Effect::Send(FromWorker::Vacated(id)));
        }
    }

    pub(super) fn collected(&mut self, id: AttemptId, verdict: Verdict, findings: Findings) {
        let Some(attempt) = self.attempts.remove(&id) else { return };
        if self.finished.len() == FINISHED_KEPT {
            self.finished.pop_front();
        }
        self.finished.push_back(id);
        self.idle_since = self.now;
        self.effects.push(self.outbox.add(attempt.into_report(verdict, findings), self.now));
    }
}
