//! What a job script is sent before its end, and whether it has handed its work over to another job.
//!
//! Its `--signal` comes first, and it then runs on as it would under Slurm. SIGTERM and the kill
//! are those of any task.

use super::{Attempt, Phase, SETTLING, Stopped};
use crate::machine::{Effect, Status, Step, Warning};
use scavenge_common::spec::JobSignal;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use scavenge_deploy::types::SignalScope;
use std::time::Duration;

pub(super) const SIGTERM: i32 = 15;
/// SIGTERM, with Slurm's usual `KillWait` as its grace.
pub(super) const TERMINATION: Warning = Warning { signal: Some(SIGTERM), grace: seconds(30) };
/// The time between a script's signal and SIGTERM where a site gives no notice, so that both fit in
/// `KillWait`.
const SHORTEST_NOTICE: Duration = seconds(20);
/// A notice that is longer than any `GraceTime`, whose end the worker hears of anyway.
const LONGEST_NOTICE: Duration = seconds(86400);
/// Slurm looks for signals that are due this often, so it sends none sooner after the start.
const SIGNAL_CHECK_INTERVAL: Duration = seconds(30);

#[derive(Default)]
pub(super) struct Job {
    signalled: Option<Timestamp>,
    pub has_own_step: bool,
    /// Whether the script has been stopped with its signal, and SIGTERM is yet to come.
    pub awaits_sigterm: bool,
    /// When the script was first told of its end, in any way.
    warned: Option<Timestamp>,
    is_evicted: bool,
    /// When the script last submitted itself.
    pub resubmitted: Option<Timestamp>,
    /// The verdict of the script's own exit, if it has handed its work over.
    own_verdict: Option<Verdict>,
}

impl Job {
    /// The final verdict. A script that has handed its work over is not requeued by an eviction, as
    /// its work would then go on twice.
    pub fn conclude(&self, verdict: Verdict) -> Verdict {
        match (&self.own_verdict, verdict) {
            (Some(own), Verdict::Evicted(Eviction::Preempted | Eviction::TimeLimit)) => own.clone(),
            (_, verdict) => verdict,
        }
    }
}

impl Attempt {
    /// Notes whether a script that has ended with `status` has handed its work over: it has
    /// submitted itself in answer to a warning, or as the last thing that it did.
    pub(super) fn note_handover(&mut self, status: &Status, now: Timestamp) {
        let Some(resubmitted) = self.job.resubmitted else { return };
        self.details.has_successor = true;
        let was_last = matches!(status, Status::Code(_)) && now.since(resubmitted) <= SETTLING;
        if self.job.warned.map_or(was_last, |warned| warned <= resubmitted) {
            self.job.own_verdict = self.work.judge(Step::Command, status);
            // What Slurm says of a preemption must not requeue it either.
            self.details.has_step = false;
        }
    }

    /// Answers a script that wants to submit a job. If an eviction has cut its steps short and its
    /// shell does not know, the job would build on unfinished work. So the script is ended instead,
    /// and makes the call when it has run again.
    pub(super) fn admit_or_end(&mut self, is_preempted: bool, now: Timestamp) -> Option<Effect> {
        let is_shell_told = self.job_signal().is_some_and(|it| it.is_for_the_shell);
        let has_steps = self.observed.has_step || self.job.has_own_step;
        let is_warned = is_preempted || self.job.is_evicted;
        match self.phase {
            Phase::Running { stopped: None, .. } if self.observed.has_step && is_warned => {
                self.job.warned.get_or_insert(now);
                self.stop(Verdict::Evicted(Eviction::Preempted), TERMINATION, now)
            }
            _ if self.job.awaits_sigterm && has_steps && !is_shell_told => self.terminate_job(now),
            _ => Some(Effect::Admit(self.id())),
        }
    }

    fn job_signal(&self) -> Option<JobSignal> {
        self.work.spec.script()?.options.signal
    }

    fn send_job_signal(&mut self, signal: JobSignal, now: Timestamp) -> Option<Effect> {
        let scope = if signal.is_for_the_shell { SignalScope::Top } else { SignalScope::Steps };
        let is_due = self.job.signalled.is_none();
        self.job.signalled.get_or_insert(now);
        self.job.warned.get_or_insert(now);
        is_due.then(|| Effect::Signal(self.id(), signal.number, scope))
    }

    /// When the script's signal is due, for its own time limit or its worker's. The flag is true
    /// for the worker's.
    pub(super) fn next_job_signal(
        &self,
        limit: Option<(Timestamp, Duration)>,
    ) -> Option<(Timestamp, bool)> {
        let is_ahead = matches!(self.phase, Phase::Running { stopped: None, .. });
        let signal = self.job_signal().filter(|_| is_ahead && self.job.signalled.is_none())?;
        let own = self.live_options.timeout.map(|timeout| (self.started + timeout, false));
        // If the script has had all of its worker's time, no other worker would give it more.
        let came_late = |(end, lifetime)| self.started > end - lifetime + lifetime / 20;
        let workers = limit.map(|limit| (limit.0, came_late(limit)));
        let (end, is_the_workers) = own.into_iter().chain(workers).min()?;
        let time = if end - signal.lead > self.started {
            end - signal.lead
        } else {
            self.started + SIGNAL_CHECK_INTERVAL
        };
        Some((time, is_the_workers))
    }

    pub(super) fn signal_its_limit(
        &mut self,
        is_the_workers: bool,
        now: Timestamp,
    ) -> Option<Effect> {
        match is_the_workers {
            true => self.warn_job(Eviction::TimeLimit, false, now),
            false => self.send_job_signal(self.job_signal()?, now),
        }
    }

    /// Warns a running job script of its eviction.
    pub(super) fn warn_job(
        &mut self,
        why: Eviction,
        is_final: bool,
        now: Timestamp,
    ) -> Option<Effect> {
        self.job.warned.get_or_insert(now);
        self.job.is_evicted = true;
        // As GraceTime starts, Slurm sends SIGTERM to steps.
        let as_slurm = JobSignal { number: SIGTERM, is_for_the_shell: false, lead: Duration::ZERO };
        let signal = self.job_signal().or((self.job.has_own_step && !is_final).then_some(as_slurm));
        let deadline = match is_final {
            true => now.max(self.job.signalled.unwrap_or(now) + SHORTEST_NOTICE),
            false => now + LONGEST_NOTICE,
        };
        let Phase::Running { stopped, .. } = &mut self.phase else { return None };
        match (stopped, signal) {
            (Some(stopped), _) if self.job.awaits_sigterm => {
                stopped.deadline = stopped.deadline.min(deadline)
            }
            (stopped @ None, Some(signal)) => {
                *stopped =
                    Some(Stopped { verdict: Verdict::Evicted(why), is_killed: false, deadline });
                self.job.awaits_sigterm = true;
                return self.send_job_signal(signal, now);
            }
            (None, None) if is_final => return self.stop(Verdict::Evicted(why), TERMINATION, now),
            _ => {}
        }
        None
    }

    /// Sends the SIGTERM that the script awaits, if it awaits one.
    pub(super) fn terminate_job(&mut self, now: Timestamp) -> Option<Effect> {
        let Phase::Running { stopped: Some(stopped), .. } = &mut self.phase else { return None };
        (std::mem::take(&mut self.job.awaits_sigterm) && !stopped.is_killed).then_some(())?;
        stopped.deadline = now + TERMINATION.grace;
        Some(Effect::Warn(self.work.assignment.attempt, TERMINATION))
    }

    /// A script that answers the end of its time with `scontrol requeue` has not run out of it.
    pub(super) fn note_requeue(&mut self) {
        if let Phase::Running { stopped: Some(Stopped { verdict, .. }), .. } = &mut self.phase
            && matches!(
                verdict,
                Verdict::Evicted(Eviction::TimeLimit) | Verdict::Failed(Failure::TimedOut(_))
            )
        {
            *verdict = Verdict::Requeued;
        }
    }
}
