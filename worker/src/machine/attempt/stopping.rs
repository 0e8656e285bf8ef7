//! Ending an attempt before it ends by itself: a warning, then a kill, and at last giving up.

use super::job::{SIGTERM, TERMINATION};
use super::{Attempt, Phase, SHORTEST_SETTLING, Stopped};
use crate::machine::{Effect, Step, Warning};
use scavenge_common::spec::Checkpoint;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Failure, Repeat, Verdict};
use scavenge_deploy::types::JobAction;
use std::time::Duration;

/// The warning for a task that cannot checkpoint.
const BRIEF_WARNING: Warning = Warning { signal: Some(SIGTERM), grace: seconds(2) };
/// Processes that SIGKILL has not ended within this time are given up on.
const DYING_TIME: Duration = seconds(10);

impl Attempt {
    /// How the task is warned, if it saves itself.
    fn checkpoint(&self) -> Option<Checkpoint> {
        self.work.spec.options.saving.checkpoint.filter(|it| !it.is_of_processes)
    }

    pub(super) fn warning(&self) -> Warning {
        let usual = if self.work.spec.is_job_script() { TERMINATION } else { BRIEF_WARNING };
        self.checkpoint().map_or(usual, |it| Warning { signal: it.signal, grace: it.grace })
    }

    /// Ends the attempt at once.
    pub fn kill(&mut self, why: Eviction, now: Timestamp) -> Option<Effect> {
        let Phase::Running { stopped, .. } = &mut self.phase else {
            self.hand_back_if_queued(now);
            return None;
        };
        if !stopped.as_ref().is_some_and(|it| it.is_killed) {
            let verdict = stopped.take().map_or(Verdict::Evicted(why), |it| it.verdict);
            *stopped = Some(Stopped { verdict, is_killed: true, deadline: now + DYING_TIME });
        }
        Some(Effect::Kill(self.id()))
    }

    /// Gives up on processes that a kill has not ended in time. True if the attempt has just been
    /// given its verdict with processes left.
    pub fn abandon_if_due(&mut self, now: Timestamp) -> bool {
        match &self.phase {
            Phase::Running { stopped: Some(it), .. } if it.is_killed && it.deadline <= now => {
                self.phase = Phase::Settling { verdict: it.verdict.clone(), until: now };
                (self.has_stuck_processes, self.took) = (true, now.since(self.started));
                self.log_tail =
                    "its processes could not be killed, and its seat was retired".into();
                true
            }
            _ => false,
        }
    }

    /// Does to this attempt what Slurm would do to a job of its own.
    pub fn apply_action(&mut self, action: JobAction, now: Timestamp) -> Option<Effect> {
        let verdict = match action {
            JobAction::Cancel => Verdict::Failed(Failure::CancelledItself),
            JobAction::Requeue => Verdict::Requeued,
            JobAction::Signal(number, scope) => {
                return Some(Effect::Signal(self.id(), number, scope));
            }
            JobAction::Step => {
                self.observed.has_step = true;
                return None;
            }
            JobAction::OwnStep => {
                self.job.has_own_step = true;
                return None;
            }
            JobAction::Submit { is_preempted } => return self.admit_or_end(is_preempted, now),
            JobAction::Resubmitted => {
                self.job.resubmitted = Some(now);
                return None;
            }
        };
        if verdict == Verdict::Requeued && self.work.spec.is_job_script() {
            self.note_requeue();
        }
        // A trap may answer each SIGTERM with the same call.
        if std::mem::replace(&mut self.has_ended_itself, true) {
            return None;
        }
        // An attempt that was warned already keeps that verdict, and now waits for Slurm's SIGTERM.
        let warning = Warning { signal: Some(SIGTERM), ..self.warning() };
        let effect = self.terminate_job(now).or_else(|| self.stop(verdict, warning, now));
        effect.or(Some(Effect::Warn(self.id(), warning)))
    }

    /// Passes on a warning of the worker's end. An attempt that cannot save runs on unless
    /// `is_final`.
    pub fn warn(&mut self, why: Eviction, is_final: bool, now: Timestamp) -> Option<Effect> {
        let since_exit = now.since(self.started + self.took);
        match (self.checkpoint(), &mut self.phase) {
            // As GraceTime starts, Slurm signals job steps alone, and all of them at once.
            (_, Phase::Settling { verdict: Verdict::Done, .. })
                if !is_final && !self.observed.has_step && since_exit > SHORTEST_SETTLING =>
            {
                None
            }
            // No signal reaches a task at the worker's own time limit but through the worker.
            (_, Phase::Settling { verdict, until }) if why == Eviction::Preempted => {
                if *verdict != Verdict::Unstarted {
                    (*verdict, *until) = (Verdict::Evicted(why), now);
                }
                None
            }
            (_, Phase::Running { step: Step::Rendezvous, .. }) => self.kill(why, now),
            (_, Phase::Running { .. }) if self.saver.is_some() => {
                self.save_and_end(Verdict::Evicted(why), is_final, now);
                None
            }
            (_, Phase::Running { .. }) if self.work.spec.is_job_script() => {
                self.warn_job(why, is_final, now)
            }
            (Some(_), Phase::Running { .. }) => {
                self.stop(Verdict::Evicted(why), self.warning(), now)
            }
            (None, Phase::Running { .. }) if !is_final => None,
            _ => self.kill(why, now),
        }
    }

    pub(super) fn stop(
        &mut self,
        verdict: Verdict,
        warning: Warning,
        now: Timestamp,
    ) -> Option<Effect> {
        let Phase::Running { stopped: stopped @ None, .. } = &mut self.phase else { return None };
        *stopped = Some(Stopped { verdict, is_killed: false, deadline: now + warning.grace });
        Some(Effect::Warn(self.id(), warning))
    }

    /// The next time at which the attempt is to be stopped, and with what verdict.
    pub(super) fn next_stop(
        &self,
        limit: Option<(Timestamp, Duration)>,
    ) -> Option<(Timestamp, Verdict)> {
        let Phase::Running { step: step @ (Step::Command | Step::Until), stopped: None, .. } =
            self.phase
        else {
            return None;
        };
        let timeout = self.live_options.timeout;
        // A restored run is the same run, so a program that hangs still meets its limit.
        let inherited = self.saver.as_ref().map_or(Duration::ZERO, |it| it.inherited);
        let slice =
            if step == Step::Command { self.checkpoint().and_then(|it| it.slice) } else { None };
        let stops = [
            timeout.map(|limit| {
                (
                    self.started + limit.saturating_sub(inherited),
                    Verdict::Failed(Failure::TimedOut(limit)),
                )
            }),
            slice.map(|slice| (self.started + slice, Verdict::Sliced)),
            self.checkpoint().zip(limit).map(|(checkpoint, (end, lifetime))| {
                (end - checkpoint.lead(lifetime), Verdict::Evicted(Eviction::TimeLimit))
            }),
        ];
        stops.into_iter().flatten().min_by_key(|(time, _)| *time)
    }

    /// Whether its command runs, and neither the worker nor Slurm has warned any of its processes.
    pub fn runs_undisturbed(&self) -> bool {
        matches!(self.phase, Phase::Running { step: Step::Command, stopped: None })
            && !self.observed.has_step
            && self.saver.is_none()
    }

    /// Ends an attempt whose work on its GPU may be spoilt. One that is stopped already may be saving.
    pub fn abort_for_a_fault(&mut self, now: Timestamp) -> Option<Effect> {
        self.abort(Repeat::GpuFault, now)
    }

    pub(super) fn abort(&mut self, why: Repeat, now: Timestamp) -> Option<Effect> {
        let Phase::Running { step: Step::Command, stopped: stopped @ None } = &mut self.phase
        else {
            return None;
        };
        let verdict = Verdict::Repeat(why);
        *stopped = Some(Stopped { verdict, is_killed: true, deadline: now + DYING_TIME });
        Some(Effect::Kill(self.id()))
    }

    pub fn is_out_of_time(&self) -> bool {
        let out_of_time = Verdict::Evicted(Eviction::TimeLimit);
        matches!(&self.phase, Phase::Running { stopped: Some(it), .. } if it.verdict == out_of_time)
            || self.saver.as_ref().is_some_and(|it| it.ending.as_ref() == Some(&out_of_time))
    }

    /// Warns a running attempt whose deadline has come, or kills it if it has been warned already.
    pub(super) fn stop_or_kill(
        &mut self,
        limit: Option<(Timestamp, Duration)>,
        now: Timestamp,
    ) -> Option<Effect> {
        let Some((_, verdict)) = self.next_stop(limit) else {
            return self.kill(Eviction::Recalled, now);
        };
        let mut warning = self.warning();
        if let Some((end, _)) = limit {
            warning.grace = warning.grace.min(end.since(now));
        }
        self.stop(verdict, warning, now)
    }
}
