//! When and how a worker ends.

use super::{Effect, Machine};
use scavenge_common::protocol::worker::gathering_time;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::Eviction;
use scavenge_deploy::types::WARNED;
use std::time::Duration;

/// How long a worker that must go tries to make its reports safe.
const LAST_TRIES: Duration = seconds(5);
/// Enough time for a worker that has lost its coordinator to start another before it gives up.
const HEALING_TIME: Duration = seconds(20);

pub(super) struct Leaving {
    /// Whether the worker's heartbeats say that it is leaving.
    pub wants_replacing: bool,
    pub is_preempted: bool,
    /// When the worker was told to end now, as opposed to soon.
    terminated: Option<Timestamp>,
    grace_ends: Option<Timestamp>,
}

impl Machine {
    pub(super) fn begin_leaving(&mut self, why: &str, wants_replacing: bool) {
        if self.leaving.is_none() {
            self.effects.push(Effect::Log(format!("leaving: {why}")));
            self.leaving = Some(Leaving {
                wants_replacing,
                is_preempted: false,
                terminated: None,
                grace_ends: None,
            });
            self.attempts.values_mut().for_each(|attempt| attempt.hand_back_if_queued(self.now));
            self.heartbeat();
        }
    }

    pub(super) fn hear_grace(&mut self) {
        self.warn(Eviction::Preempted, false);
    }

    pub(super) fn hear_end_of_grace(&mut self, time: Timestamp) {
        self.leaving.iter_mut().for_each(|leaving| leaving.grace_ends = Some(time));
        self.heartbeat();
    }

    /// The rest of the GraceTime, if no attempt can be saving. The coordinator knows whether any can finish.
    pub(super) fn unused_grace(&self) -> Option<Duration> {
        let end = self.leaving.as_ref().filter(|it| it.terminated.is_none())?.grace_ends?;
        self.attempts.values().all(|it| it.runs_undisturbed()).then(|| end.since(self.now))
    }

    pub(super) fn terminate(&mut self, why: Eviction) {
        self.warn(why, true);
        self.leaving.iter_mut().for_each(|leaving| _ = leaving.terminated.get_or_insert(self.now));
    }

    fn warn(&mut self, why: Eviction, is_final: bool) {
        let is_preempted = why == Eviction::Preempted;
        self.attempts
            .values_mut()
            .for_each(|attempt| attempt.evict_if_awaiting_gang(why, self.now));
        self.begin_leaving(if is_preempted { WARNED } else { "its time is up" }, true);
        self.leaving.iter_mut().for_each(|leaving| leaving.is_preempted |= is_preempted);
        self.finishing.warn(why, is_final, self.now);
        let attempts = self.attempts.values_mut();
        self.effects.extend(attempts.filter_map(|attempt| attempt.warn(why, is_final, self.now)));
    }

    pub(super) fn check_deadlines(&mut self) {
        if self.end().is_some_and(|end| end <= self.now) {
            self.terminate(Eviction::TimeLimit);
        }
        if self.idle_deadline().is_some_and(|deadline| deadline <= self.now) {
            // Whoever takes over a hosted coordinator must be in the queue before this worker goes.
            let why = match (self.is_linked(), self.is_awaited) {
                (false, _) => "no coordinator answers",
                (true, false) => "nothing to do",
                (true, true) => "the rest of a gang's workers did not come",
            };
            self.begin_leaving(why, self.is_hosting);
        }
    }

    pub(super) fn leave_when_ready(&mut self) {
        if self.leaving.is_some() && self.has_no_attempts() && self.warm.is_empty() {
            let goodbye = self.outbox.is_safe();
            if goodbye || self.last_moment().is_some_and(|moment| moment <= self.now) {
                self.effects.push(Effect::Exit { goodbye });
            }
        }
    }

    pub(super) fn next_step_in_leaving(&self) -> Option<Timestamp> {
        [self.end(), self.idle_deadline(), self.last_moment()].into_iter().flatten().min()
    }

    fn terminated(&self) -> Option<Timestamp> {
        self.leaving.as_ref()?.terminated
    }

    /// The time limit, until it has been acted on.
    fn end(&self) -> Option<Timestamp> {
        if self.terminated().is_none() { self.config.ends } else { None }
    }

    fn last_moment(&self) -> Option<Timestamp> {
        let last = self.terminated()?.max(self.idle_since) + LAST_TRIES;
        (self.has_no_attempts() && self.warm.is_empty()).then_some(last)
    }

    fn idle_deadline(&self) -> Option<Timestamp> {
        // A hosted coordinator may first have to wait for its predecessor's lease to run out.
        let is_healing = self.is_hosting && !self.is_linked();
        let is_idle = self.has_no_attempts() && self.outbox.is_safe();
        // The next worker on this machine would give the seat out again. For a pilot, Slurm deals
        // with the stuck processes.
        let guards_a_seat = !self.retired.is_empty() && self.config.info.pilot.is_none();
        if self.leaving.is_some() || is_healing || guards_a_seat || !is_idle {
            return None;
        }
        let extra =
            if self.config.heals && !self.is_linked() { HEALING_TIME } else { Duration::ZERO };
        let idle_exit = self.config.idle_exit?;
        let patience = if self.is_awaited { gathering_time(idle_exit) } else { idle_exit };
        Some(self.idle_since + patience + extra)
    }
}
