//! One attempt on its way from an assignment to a verdict.

use super::{CONTINUE, Effect, Exit, Job, Remains, Status, Step, WarmId};
use scavenge_common::batch::Checkpoint;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::gang::{Cue, Meeting, Stage};
use scavenge_common::protocol::worker::{Findings, Report, Usage};
use scavenge_common::seats::Seat;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use std::sync::Arc;
use std::time::Duration;

const SIGTERM: i32 = 15;
/// What a task that cannot checkpoint gets between SIGTERM and SIGKILL when it times out.
const TIMEOUT_GRACE: Duration = seconds(2);
/// Slurm may signal a task just before its worker, so a verdict waits for a warning that would
/// overturn it.
const SETTLING: Duration = seconds(1);
const SHORTEST_SETTLING: Duration = Duration::from_millis(100);

pub(super) struct Attempt {
    pub job: Arc<Job>,
    pub phase: Phase,
    pub warm: Option<WarmId>,
    /// The furthest that a gang's member has been told to go.
    cue: Option<Cue>,
    started: Timestamp,
    took: Duration,
    exit_code: Option<i32>,
    last_words: String,
    remains: Remains,
    usage: Option<Usage>,
}

pub(super) enum Phase {
    /// For its prerequisites, or for the last processes in its seat to go.
    Queued,
    /// A gang's member in its seat, waiting for the others.
    Mustered(Meeting),
    /// Once `stopped` is set, that is the verdict, however the processes exit.
    Running {
        step: Step,
        stopped: Option<Verdict>,
        kill_at: Option<Timestamp>,
    },
    Settling {
        verdict: Verdict,
        until: Timestamp,
    },
    Collecting {
        holds_seat: bool,
    },
}

impl Attempt {
    pub fn new(job: Job, now: Timestamp) -> Box<Self> {
        Box::new(Self {
            job: Arc::new(job),
            phase: Phase::Queued,
            started: now,
            took: Duration::ZERO,
            exit_code: None,
            last_words: String::new(),
            warm: None,
            cue: None,
            remains: Remains::default(),
            usage: None,
        })
    }

    fn id(&self) -> AttemptId {
        self.job.assignment.attempt
    }

    pub fn took(&self) -> Duration {
        self.took
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.job.spec.limits.checkpoint
    }

    /// A failure keeps its seat until it is reported: a bad device would otherwise fail hundreds
    /// of tasks before the first was heard of.
    pub fn claimed_seat(&self) -> Option<Seat> {
        let holds_seat = match &self.phase {
            Phase::Queued | Phase::Mustered(_) | Phase::Running { .. } => true,
            Phase::Settling { verdict, .. } => !went_well(verdict),
            Phase::Collecting { holds_seat } => *holds_seat,
        };
        holds_seat.then_some(self.job.assignment.seat)
    }

    /// Whether anything of its own is in its seat.
    pub fn is_seated(&self) -> bool {
        matches!(self.phase, Phase::Mustered(_) | Phase::Running { .. })
    }

    /// What it would start now, given a seat and its prerequisites.
    pub fn next_step(&self) -> Option<Step> {
        match (&self.phase, &self.cue) {
            (Phase::Queued, _) if self.job.assignment.gang.is_none() => Some(Step::Command),
            (Phase::Queued, cue) => (self.job.leads() || cue.is_some()).then_some(Step::Muster),
            (Phase::Mustered(_), Some(Cue::Start(_))) => Some(Step::Command),
            _ => None,
        }
    }

    pub fn meeting(&self) -> Option<Meeting> {
        match self.cue.as_ref()? {
            Cue::Knock(meeting) | Cue::Start(meeting) => Some(meeting.clone()),
            Cue::Halt => None,
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.job.assignment.gang?;
        match &self.phase {
            Phase::Mustered(meeting) => Some(Stage::Ready(meeting.clone())),
            Phase::Running { stopped: Some(_), .. } => Some(Stage::Stopping),
            _ => None,
        }
    }

    pub fn follow(&mut self, cue: Cue, now: Timestamp) -> Option<Effect> {
        match (cue, &self.cue) {
            (_, Some(Cue::Halt)) | (Cue::Knock(_), Some(_)) => None,
            (Cue::Halt, _) => {
                self.cue = Some(Cue::Halt);
                self.warn(Eviction::Recalled, true, now)
            }
            (cue, _) => {
                self.cue = Some(cue);
                None
            }
        }
    }

    pub fn start(&mut self, step: Step, now: Timestamp) {
        if step != Step::Until {
            self.started = now;
        }
        self.phase = Phase::Running { step, stopped: None, kill_at: None };
    }

    /// Ends it at once.
    pub fn kill(&mut self, why: Eviction) -> Option<Effect> {
        let Phase::Running { stopped, kill_at, .. } = &mut self.phase else {
            self.hand_back_if_queued();
            return None;
        };
        stopped.get_or_insert(Verdict::Evicted(why));
        *kill_at = None;
        Some(Effect::Kill(self.id()))
    }

    /// Passes on a warning of the worker's end. One that cannot save runs on unless `is_final`.
    pub fn warn(&mut self, why: Eviction, is_final: bool, now: Timestamp) -> Option<Effect> {
        let since_exit = now.since(self.started + self.took);
        match (self.checkpoint(), &mut self.phase) {
            // As GraceTime starts, Slurm signals job steps alone, and all of them at once.
            (_, Phase::Settling { verdict: Verdict::Done, .. })
                if !is_final && since_exit > SHORTEST_SETTLING =>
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
            (_, Phase::Running { step: Step::Muster, .. }) => self.kill(why),
            (Some(checkpoint), Phase::Running { .. }) => {
                self.stop(Verdict::Evicted(why), checkpoint.signal, now + checkpoint.grace)
            }
            (None, Phase::Running { .. }) if !is_final => None,
            _ => self.kill(why),
        }
    }

    pub fn hand_back_if_queued(&mut self) {
        if matches!(self.phase, Phase::Queued | Phase::Mustered(_)) {
            self.phase = Phase::Settling { verdict: Verdict::Unstarted, until: Timestamp(0) };
        }
    }

    /// The other members may have started, and will fail for want of this one. An eviction
    /// excuses that.
    pub fn desert_if_mustered(&mut self, why: Eviction) {
        if matches!(self.phase, Phase::Mustered(_)) {
            self.phase = Phase::Settling { verdict: Verdict::Evicted(why), until: Timestamp(0) };
        }
    }

    fn stop(&mut self, verdict: Verdict, signal: i32, deadline: Timestamp) -> Option<Effect> {
        let Phase::Running { stopped: stopped @ None, kill_at, .. } = &mut self.phase else {
            return None;
        };
        (*stopped, *kill_at) = (Some(verdict), Some(deadline));
        Some(Effect::Signal(self.id(), signal))
    }

    /// The next time at which it is to be stopped, and with what verdict.
    fn next_stop(&self, limit: Option<(Timestamp, Duration)>) -> Option<(Timestamp, Verdict)> {
        let Phase::Running { step: step @ (Step::Command | Step::Until), stopped: None, .. } =
            self.phase
        else {
            return None;
        };
        let timeout = self.job.spec.limits.timeout;
        let slice = self.checkpoint().and_then(|it| it.slice).filter(|_| step == Step::Command);
        let stops = [
            timeout.map(|limit| (self.started + limit, Verdict::Failed(Failure::TimedOut(limit)))),
            slice.map(|slice| (self.started + slice, Verdict::Sliced)),
            self.checkpoint().zip(limit).map(|(checkpoint, (end, lifetime))| {
                (end - checkpoint.lead(lifetime), Verdict::Evicted(Eviction::TimeLimit))
            }),
        ];
        stops.into_iter().flatten().min_by_key(|(time, _)| *time)
    }

    pub fn next_deadline(&self, limit: Option<(Timestamp, Duration)>) -> Option<Timestamp> {
        match self.phase {
            Phase::Running { kill_at, .. } => kill_at.or(self.next_stop(limit).map(|it| it.0)),
            Phase::Settling { until, .. } => Some(until),
            Phase::Queued | Phase::Mustered(_) | Phase::Collecting { .. } => None,
        }
    }

    /// Does what is due.
    pub fn advance(
        &mut self,
        limit: Option<(Timestamp, Duration)>,
        now: Timestamp,
    ) -> Option<Effect> {
        self.next_deadline(limit).filter(|deadline| *deadline <= now)?;
        if let Phase::Settling { verdict, .. } = &self.phase {
            let collect = Effect::Collect(
                self.job.clone(),
                verdict.clone(),
                std::mem::take(&mut self.remains),
            );
            self.phase = Phase::Collecting { holds_seat: !went_well(verdict) };
            return Some(collect);
        }
        let Some((_, verdict)) = self.next_stop(limit) else {
            return self.kill(Eviction::Recalled);
        };
        let (signal, grace) =
            self.checkpoint().map_or((SIGTERM, TIMEOUT_GRACE), |it| (it.signal, it.grace));
        let end = limit.map_or(Timestamp(u64::MAX), |(end, _)| end);
        self.stop(verdict, signal, end.min(now + grace))
    }

    pub fn is_out_of_time(&self) -> bool {
        let out_of_time = Some(Verdict::Evicted(Eviction::TimeLimit));
        matches!(&self.phase, Phase::Running { stopped, .. } if *stopped == out_of_time)
    }

    /// True if the `--until` check is to run next.
    pub fn exited(&mut self, exit: Exit, is_warned: bool, now: Timestamp) -> bool {
        let Phase::Running { step, stopped, .. } = &mut self.phase else { return false };
        let (step, stopped) = (*step, stopped.take());
        self.took = now.since(self.started);
        self.last_words = exit.last_words;
        if step == Step::Command {
            (self.remains, self.usage) = (exit.remains, exit.usage);
            self.exit_code = if let Status::Code(code) = exit.status { Some(code) } else { None };
        }
        let (verdict, settling) = match (stopped, exit.status) {
            (None, Status::Ready(meeting)) => {
                self.phase = Phase::Mustered(meeting);
                return false;
            }
            (Some(_), _) if step == Step::Muster => (Verdict::Unstarted, Duration::ZERO),
            (_, Status::Withdrawn) if step != Step::Until => (Verdict::Unstarted, Duration::ZERO),
            (Some(verdict), _) => (verdict, Duration::ZERO),
            (None, status) => match self.judge(step, &status) {
                None => return true,
                // Slurm signals job steps as GraceTime starts, and the task may have run one.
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

    /// `None` while the `--until` check has yet to say.
    fn judge(&self, step: Step, status: &Status) -> Option<Verdict> {
        let limits = &self.job.spec.limits;
        let rounds_remain = limits.rounds.is_some_and(|rounds| self.job.assignment.round < rounds);
        Some(match (step, status) {
            (Step::Command, Status::Code(0)) if limits.until.is_some() && self.job.leads() => {
                return None;
            }
            (Step::Command, Status::Code(0)) if rounds_remain => Verdict::NextRound,
            (_, Status::Code(0)) => Verdict::Done,
            (Step::Until, Status::Code(126 | 127)) => Verdict::Failed(Failure::UntilCannotRun),
            (Step::Until, Status::Code(_)) | (_, Status::Code(CONTINUE)) => Verdict::NextRound,
            (_, Status::Code(code)) => Verdict::Failed(Failure::Exit(*code)),
            (_, Status::Signal(signal)) => Verdict::Failed(Failure::Signal(*signal)),
            (_, Status::CannotStart(cause)) => Verdict::Failed(Failure::CannotStart(cause.clone())),
            (_, Status::Failed(failure)) => Verdict::Failed(failure.clone()),
            (_, Status::DiskFull) => Verdict::DiskFull,
            (_, Status::KeeperLost | Status::Withdrawn | Status::Ready(_)) => {
                Verdict::Evicted(Eviction::Lost)
            }
        })
    }

    /// Ends it for want of a prerequisite.
    pub fn fail(&mut self, failure: Failure, last_words: String, now: Timestamp) {
        self.last_words = last_words;
        self.phase = Phase::Settling { verdict: Verdict::Failed(failure), until: now + SETTLING };
    }

    pub fn postpone(&mut self, by: Duration) {
        self.started = self.started + by;
        if let Phase::Running { kill_at: Some(kill_at), .. } = &mut self.phase {
            *kill_at = *kill_at + by;
        }
    }

    pub fn into_report(self, verdict: Verdict, findings: Findings) -> Report {
        let Job { assignment, spec } = &*self.job;
        Report {
            attempt: assignment.attempt,
            folder: assignment.folders.current,
            resumable: spec.limits.resumes(),
            seat: assignment.seat,
            exit_code: self.exit_code,
            took: self.took,
            last_words: if matches!(verdict, Verdict::Failed(_)) {
                self.last_words
            } else {
                String::new()
            },
            verdict,
            findings,
            in_gang: assignment.gang.is_some(),
            usage: self.usage,
        }
    }
}

fn went_well(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Done | Verdict::NextRound)
}
