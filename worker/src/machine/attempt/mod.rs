//! One attempt on its way from an assignment to a verdict.

mod job;
mod stopping;

use super::vitals::Vitals;
use super::{Effect, Exit, Remains, Status, Step, WarmId, Work};
use scavenge_common::batch::Terms;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::activity::{Activity, Usage};
use scavenge_common::protocol::gang::{Cue, Meeting, Stage};
use scavenge_common::protocol::worker::{Findings, Report};
use scavenge_common::seats::Seat;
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
    /// The batch's, which may change while it runs.
    pub terms: Terms,
    pub vitals: Vitals,
    job: job::Job,
    /// Whether it has asked for its own end.
    has_resigned: bool,
    lingers: bool,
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
    /// When it is killed or, if it has been, given up on.
    deadline: Timestamp,
}

impl Attempt {
    pub fn new(work: Work, now: Timestamp) -> Box<Self> {
        Box::new(Self {
            terms: work.spec.limits.terms(),
            work: Arc::new(work),
            vitals: Vitals::default(),
            job: job::Job::default(),
            has_resigned: false,
            lingers: false,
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
        self.work.assignment.attempt
    }

    pub fn took(&self) -> Duration {
        self.took
    }

    pub fn activity(&self, now: Timestamp) -> Option<Activity> {
        let is_running = matches!(self.phase, Phase::Running { step, .. } if step != Step::Muster);
        is_running.then(|| self.vitals.activity(self.started, self.terms, now))
    }

    /// A failure keeps its seat until it is reported: a bad device would otherwise fail hundreds
    /// of tasks before the first was heard of.
    pub fn claimed_seat(&self) -> Option<Seat> {
        let holds_seat = match &self.phase {
            Phase::Queued | Phase::Mustered(_) | Phase::Running { .. } => true,
            Phase::Settling { verdict, .. } => !went_well(verdict),
            Phase::Collecting { holds_seat } => *holds_seat,
        };
        holds_seat.then_some(self.work.assignment.seat)
    }

    /// Whether anything of its own is in its seat.
    pub fn is_seated(&self) -> bool {
        matches!(self.phase, Phase::Mustered(_) | Phase::Running { .. })
    }

    /// What it would start now, given a seat and its prerequisites.
    pub fn next_step(&self) -> Option<Step> {
        match (&self.phase, &self.cue) {
            (Phase::Queued, _) if self.work.assignment.gang.is_none() => Some(Step::Command),
            (Phase::Queued, cue) => (self.work.leads() || cue.is_some()).then_some(Step::Muster),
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
        self.work.assignment.gang?;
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
        self.phase = Phase::Running { step, stopped: None };
    }

    pub fn hand_back_if_queued(&mut self, now: Timestamp) {
        if matches!(self.phase, Phase::Queued | Phase::Mustered(_)) {
            self.phase = Phase::Settling { verdict: Verdict::Unstarted, until: now };
        }
    }

    /// The other members may have started, and will fail for want of this one. An eviction
    /// excuses that.
    pub fn desert_if_mustered(&mut self, why: Eviction, now: Timestamp) {
        if matches!(self.phase, Phase::Mustered(_)) {
            self.phase = Phase::Settling { verdict: Verdict::Evicted(why), until: now };
        }
    }

    pub fn next_deadline(&self, limit: Option<(Timestamp, Duration)>) -> Option<Timestamp> {
        match &self.phase {
            Phase::Running { stopped: Some(stopped), .. } => Some(stopped.deadline),
            Phase::Running { .. } => {
                let signal = self.next_job_signal(limit).map(|(time, _)| time);
                self.next_stop(limit).map(|(time, _)| time).into_iter().chain(signal).min()
            }
            Phase::Settling { until, .. } => Some(*until),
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
                self.work.clone(),
                self.job.conclude(verdict.clone()),
                std::mem::take(&mut self.remains),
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

    /// True if the `--until` check is to run next.
    pub fn exited(&mut self, exit: Exit, is_warned: bool, now: Timestamp) -> bool {
        let Phase::Running { step, stopped, .. } = &mut self.phase else { return false };
        let (step, stopped) = (*step, stopped.take().map(|it| it.verdict));
        self.took = now.since(self.started);
        self.last_words = exit.last_words;
        if step == Step::Command {
            (self.remains, self.usage) = (exit.remains, exit.usage);
            self.exit_code = if let Status::Code(code) = exit.status { Some(code) } else { None };
        }
        self.remains.keeps_checkpoint = self.terms.keeps_checkpoint;
        self.remains.has_step = self.vitals.has_step;
        let (verdict, settling) = match (stopped, exit.status) {
            (None, Status::Ready(meeting)) => {
                self.phase = Phase::Mustered(meeting);
                return false;
            }
            (Some(_), _) if step == Step::Muster => (Verdict::Unstarted, Duration::ZERO),
            (_, Status::Withdrawn) if step != Step::Until => (Verdict::Unstarted, Duration::ZERO),
            (Some(verdict), _) => (verdict, Duration::ZERO),
            // Slurm signals job steps as GraceTime starts, and a program may answer with exit 0.
            (None, _) if is_warned && self.vitals.has_step => {
                (Verdict::Evicted(Eviction::Preempted), Duration::ZERO)
            }
            (None, status) => match self.work.judge(step, &status) {
                None => return true,
                // It may have run a step that we did not see.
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

    /// Ends it for want of a prerequisite.
    pub fn fail(&mut self, failure: Failure, last_words: String, now: Timestamp) {
        self.last_words = last_words;
        self.phase = Phase::Settling { verdict: Verdict::Failed(failure), until: now + SETTLING };
    }

    pub fn postpone(&mut self, by: Duration) {
        self.started = self.started + by;
        if let Phase::Running { stopped: Some(stopped), .. } = &mut self.phase {
            stopped.deadline = stopped.deadline + by;
        }
    }

    pub fn into_report(self, verdict: Verdict, findings: Findings) -> Report {
        let Work { assignment, spec } = &*self.work;
        let sequel = self.job.into_sequel().filter(|_| verdict == Verdict::NextRound);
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
            findings: Findings { sequel, ..findings },
            in_gang: assignment.gang.is_some(),
            usage: self.usage,
            lingers: self.lingers,
        }
    }
}

fn went_well(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Done | Verdict::NextRound)
}
