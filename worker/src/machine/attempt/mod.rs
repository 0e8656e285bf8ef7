//! One attempt on its way from an assignment to a verdict.

mod job;
mod saves;
mod stopping;

use super::activity::Observed;
use super::{Effect, Exit, ExitDetails, Status, Step, WarmId, Work};
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::activity::{Activity, Usage};
use scavenge_common::protocol::gang::{GangCommand, MemberState, Rendezvous};
use scavenge_common::protocol::worker::{OutputSummary, Report};
use scavenge_common::seats::Seat;
use scavenge_common::spec::LiveOptions;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use std::sync::Arc;
use std::time::Duration;

/// Slurm may signal a task just before its worker, so a verdict waits for a warning that would
/// overturn it.
const SETTLING: Duration = seconds(1);
const SHORTEST_SETTLING: Duration = Duration::from_millis(100);

pub(super) struct Attempt {
    pub work: Arc<Work>,
    pub phase: Phase,
    pub warm: Option<WarmId>,
    /// The options that may change while the attempt runs.
    pub live_options: LiveOptions,
    pub observed: Observed,
    job: job::Job,
    saver: Option<Box<saves::Saver>>,
    /// What the user should know of its saves.
    notes: Vec<String>,
    /// Whether the attempt has asked for its own end.
    has_ended_itself: bool,
    has_stuck_processes: bool,
    /// The furthest that a gang's member has been told to go.
    command: Option<GangCommand>,
    started: Timestamp,
    took: Duration,
    exit_code: Option<i32>,
    log_tail: String,
    details: ExitDetails,
    usage: Option<Usage>,
}

pub(super) enum Phase {
    /// The attempt waits for its prerequisites, or for the last processes in its seat to go.
    Queued,
    /// A gang's member in its seat, waiting for the others.
    AwaitingGang(Rendezvous),
    /// A step is running. Once `stopped` is set, it gives the verdict, however the processes exit.
    Running {
        step: Step,
        stopped: Option<Stopped>,
    },
    Settling {
        verdict: Verdict,
        until: Timestamp,
    },
    Collecting {
        holds_seat: bool,
    },
}

pub(super) struct Stopped {
    verdict: Verdict,
    is_killed: bool,
    /// When the attempt is to be killed or, if it has been, given up on.
    deadline: Timestamp,
}

impl Attempt {
    pub fn new(work: Work, now: Timestamp) -> Box<Self> {
        Box::new(Self {
            live_options: work.spec.options.live(),
            work: Arc::new(work),
            observed: Observed::default(),
            job: job::Job::default(),
            saver: None,
            notes: Vec::new(),
            has_ended_itself: false,
            has_stuck_processes: false,
            phase: Phase::Queued,
            started: now,
            took: Duration::ZERO,
            exit_code: None,
            log_tail: String::new(),
            warm: None,
            command: None,
            details: ExitDetails::default(),
            usage: None,
        })
    }

    fn id(&self) -> AttemptId {
        self.work.assignment.attempt
    }

    pub fn took(&self) -> Duration {
        self.took
    }

    pub fn activity(&self, now: Timestamp) -> Option<Activity> {
        let is_running =
            matches!(self.phase, Phase::Running { step, .. } if step != Step::Rendezvous);
        let (saves, unsaved) = self.saves(now).unzip();
        let activity = self.observed.activity(self.started, self.live_options, now);
        is_running.then(|| Activity { saves, unsaved: unsaved.flatten(), ..activity })
    }

    /// The seat that the attempt holds. A failure keeps its seat until it is reported: a bad device
    /// would otherwise fail hundreds of tasks before the first was heard of.
    pub fn claimed_seat(&self) -> Option<Seat> {
        let holds_seat = match &self.phase {
            Phase::Queued | Phase::AwaitingGang(_) | Phase::Running { .. } => true,
            Phase::Settling { verdict, .. } => !went_well(verdict),
            Phase::Collecting { holds_seat } => *holds_seat,
        };
        holds_seat.then_some(self.work.assignment.seat)
    }

    /// Whether the attempt occupies its seat, running or awaiting its gang.
    pub fn is_seated(&self) -> bool {
        matches!(self.phase, Phase::AwaitingGang(_) | Phase::Running { .. })
    }

    /// The step that the attempt would start now, given a seat and its prerequisites.
    pub fn next_step(&self) -> Option<Step> {
        match (&self.phase, &self.command) {
            (Phase::Queued, _) if self.work.assignment.gang.is_none() => Some(Step::Command),
            (Phase::Queued, command) => {
                (self.work.leads() || command.is_some()).then_some(Step::Rendezvous)
            }
            (Phase::AwaitingGang(_), Some(GangCommand::Start(_))) => Some(Step::Command),
            _ => None,
        }
    }

    pub fn rendezvous(&self) -> Option<Rendezvous> {
        match self.command.as_ref()? {
            GangCommand::Probe(rendezvous) | GangCommand::Start(rendezvous) => {
                Some(rendezvous.clone())
            }
            GangCommand::Halt => None,
        }
    }

    pub fn member_state(&self) -> Option<MemberState> {
        self.work.assignment.gang?;
        match &self.phase {
            Phase::AwaitingGang(rendezvous) => Some(MemberState::Ready(rendezvous.clone())),
            Phase::Running { stopped: Some(_), .. } => Some(MemberState::Stopping),
            _ => None,
        }
    }

    pub fn follow(&mut self, command: GangCommand, now: Timestamp) -> Option<Effect> {
        match (command, &self.command) {
            (_, Some(GangCommand::Halt)) | (GangCommand::Probe(_), Some(_)) => None,
            (GangCommand::Halt, _) => {
                self.command = Some(GangCommand::Halt);
                self.warn(Eviction::Recalled, true, now)
            }
            (command, _) => {
                self.command = Some(command);
                None
            }
        }
    }

    pub fn start(&mut self, step: Step, now: Timestamp) {
        if step != Step::Until {
            self.started = now;
        }
        self.phase = Phase::Running { step, stopped: None };
    }

    pub fn hand_back_if_queued(&mut self, now: Timestamp) {
        if matches!(self.phase, Phase::Queued | Phase::AwaitingGang(_)) {
            self.phase = Phase::Settling { verdict: Verdict::Unstarted, until: now };
        }
    }

    /// Evicts a member that awaits its gang. The other members may have started, and will fail for
    /// want of this one. An eviction excuses that.
    pub fn evict_if_awaiting_gang(&mut self, why: Eviction, now: Timestamp) {
        if matches!(self.phase, Phase::AwaitingGang(_)) {
            self.phase = Phase::Settling { verdict: Verdict::Evicted(why), until: now };
        }
    }

    pub fn next_deadline(&self, limit: Option<(Timestamp, Duration)>) -> Option<Timestamp> {
        self.phase_deadline(limit).into_iter().chain(self.saving_deadline(limit)).min()
    }

    fn phase_deadline(&self, limit: Option<(Timestamp, Duration)>) -> Option<Timestamp> {
        match &self.phase {
            Phase::Running { stopped: Some(stopped), .. } => Some(stopped.deadline),
            Phase::Running { .. } => {
                let signal = self.next_job_signal(limit).map(|(time, _)| time);
                self.next_stop(limit).map(|(time, _)| time).into_iter().chain(signal).min()
            }
            Phase::Settling { until, .. } => Some(*until),
            Phase::Queued | Phase::AwaitingGang(_) | Phase::Collecting { .. } => None,
        }
    }

    /// Acts on the attempt's deadline, if it has come.
    pub fn advance(
        &mut self,
        limit: Option<(Timestamp, Duration)>,
        now: Timestamp,
    ) -> Option<Effect> {
        if self.phase_deadline(limit).is_none_or(|deadline| now < deadline) {
            return self.save_if_due(limit, now);
        }
        if let Phase::Settling { verdict, .. } = &self.phase {
            let collect = Effect::Collect(
                self.work.clone(),
                self.job.conclude(verdict.clone()),
                std::mem::take(&mut self.details),
            );
            self.phase = Phase::Collecting { holds_seat: !went_well(verdict) };
            return Some(collect);
        }
        match self.next_job_signal(limit) {
            Some((time, is_the_workers)) if time <= now => {
                self.signal_its_limit(is_the_workers, now)
            }
            _ => self.terminate_job(now).or_else(|| self.stop_or_kill(limit, now)),
        }
    }

    /// Takes in the exit of a step. True if the `--until` check is to run next.
    pub fn exited(&mut self, exit: Exit, is_warned: bool, now: Timestamp) -> bool {
        let Phase::Running { step, stopped, .. } = &mut self.phase else { return false };
        let saved = self
            .saver
            .as_ref()
            .filter(|_| exit.status == Status::Saved)
            .and_then(|it| it.ending.clone());
        let (step, stopped) = (*step, stopped.take().map(|it| it.verdict).or(saved));
        self.took = now.since(self.started);
        self.log_tail = exit.log_tail;
        if step == Step::Command {
            (self.details, self.usage) = (exit.details, exit.usage);
            self.exit_code = if let Status::Code(code) = exit.status { Some(code) } else { None };
        }
        self.details.keeps_checkpoint = self.live_options.keeps_checkpoint;
        self.details.has_step = self.observed.has_step;
        self.note_handover(&exit.status, now);
        let (verdict, settling) = match (stopped, exit.status) {
            (None, Status::Ready(rendezvous)) => {
                self.phase = Phase::AwaitingGang(rendezvous);
                return false;
            }
            (Some(_), _) if step == Step::Rendezvous => (Verdict::Unstarted, Duration::ZERO),
            (_, Status::Withdrawn) if step != Step::Until => (Verdict::Unstarted, Duration::ZERO),
            (Some(verdict), _) => (verdict, Duration::ZERO),
            // Slurm signals job steps as GraceTime starts, and a program may answer with exit 0.
            (None, _) if is_warned && self.observed.has_step => {
                (Verdict::Evicted(Eviction::Preempted), Duration::ZERO)
            }
            (None, status) => match self.work.judge(step, &status) {
                None => return true,
                // The task may have run a Slurm step that we did not see.
                Some(Verdict::Failed(_)) if is_warned => {
                    (Verdict::Evicted(Eviction::Preempted), Duration::ZERO)
                }
                // The longer a task ran, the less a longer wait costs it.
                Some(verdict) if status == Status::Code(0) => {
                    (verdict, (self.took / 10).clamp(SHORTEST_SETTLING, SETTLING))
                }
                Some(verdict) => (verdict, SETTLING),
            },
        };
        self.phase = Phase::Settling { verdict, until: now + settling };
        false
    }

    /// Fails the attempt for want of a prerequisite.
    pub fn fail(&mut self, failure: Failure, log_tail: String, now: Timestamp) {
        self.log_tail = log_tail;
        self.phase = Phase::Settling { verdict: Verdict::Failed(failure), until: now + SETTLING };
    }

    pub fn postpone(&mut self, by: Duration) {
        self.started = self.started + by;
        if let Phase::Running { stopped: Some(stopped), .. } = &mut self.phase {
            stopped.deadline = stopped.deadline + by;
        }
    }

    pub fn into_report(mut self, verdict: Verdict, mut summary: OutputSummary) -> Report {
        self.add_saves(&verdict, &mut summary);
        let Work { assignment, spec } = &*self.work;

        Report {
            attempt: assignment.attempt,
            folder: assignment.folders.current,
            resumable: spec.options.saving.resumes(),
            seat: assignment.seat,
            exit_code: self.exit_code,
            took: self.took,
            log_tail: if matches!(verdict, Verdict::Failed(_)) {
                self.log_tail
            } else {
                String::new()
            },
            verdict,
            summary,
            in_gang: assignment.gang.is_some(),
            usage: self.usage,
            has_stuck_processes: self.has_stuck_processes,
        }
    }
}

fn went_well(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Done | Verdict::NextRound)
}
