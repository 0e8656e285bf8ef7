//! One attempt on its way from an assignment to a verdict.

use super::vitals::Vitals;
use super::{Effect, Exit, Job, Remains, Status, Step, WarmId, Warning};
use scavenge_common::batch::Checkpoint;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::gang::{Cue, Meeting, Stage};
use scavenge_common::protocol::worker::{Activity, Findings, Report, Usage};
use scavenge_common::seats::Seat;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use scavenge_deploy::calls::Wish;
use std::sync::Arc;
use std::time::Duration;

const SIGTERM: i32 = 15;
/// For a task that cannot checkpoint.
const BRIEF_WARNING: Warning = Warning { signal: Some(SIGTERM), grace: seconds(2) };
/// Processes that SIGKILL has not ended by then are given up on.
const DYING_TIME: Duration = seconds(10);
/// Slurm may signal a task just before its worker, so a verdict waits for a warning that would
/// overturn it.
const SETTLING: Duration = seconds(1);
const SHORTEST_SETTLING: Duration = Duration::from_millis(100);

pub(super) struct Attempt {
    pub job: Arc<Job>,
    pub phase: Phase,
    pub warm: Option<WarmId>,
    /// The batch's, which may change while it runs.
    pub timeout: Option<Duration>,
    pub vitals: Vitals,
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
    pub fn new(job: Job, now: Timestamp) -> Box<Self> {
        Box::new(Self {
            timeout: job.spec.limits.timeout,
            job: Arc::new(job),
            vitals: Vitals::default(),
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
        self.job.assignment.attempt
    }

    pub fn took(&self) -> Duration {
        self.took
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.job.spec.limits.checkpoint
    }

    fn warning(&self) -> Warning {
        self.checkpoint().map_or(BRIEF_WARNING, |it| Warning { signal: it.signal, grace: it.grace })
    }

    pub fn activity(&self, now: Timestamp) -> Option<Activity> {
        let is_running = matches!(self.phase, Phase::Running { step, .. } if step != Step::Muster);
        is_running.then(|| self.vitals.activity(self.started, self.timeout, now))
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
        self.phase = Phase::Running { step, stopped: None };
    }

    /// Ends it at once.
    pub fn kill(&mut self, why: Eviction, now: Timestamp) -> Option<Effect> {
        let Phase::Running { stopped, .. } = &mut self.phase else {
            self.hand_back_if_queued();
            return None;
        };
        if !stopped.as_ref().is_some_and(|it| it.is_killed) {
            let verdict = stopped.take().map_or(Verdict::Evicted(why), |it| it.verdict);
            *stopped = Some(Stopped { verdict, is_killed: true, deadline: now + DYING_TIME });
        }
        Some(Effect::Kill(self.id()))
    }

    /// Whether it has just been given its verdict with processes left.
    pub fn abandon_if_due(&mut self, now: Timestamp) -> bool {
        match &self.phase {
            Phase::Running { stopped: Some(it), .. } if it.is_killed && it.deadline <= now => {
                self.phase = Phase::Settling { verdict: it.verdict.clone(), until: now };
                (self.lingers, self.took) = (true, now.since(self.started));
                self.last_words =
                    "its processes could not be killed, and its seat was retired".into();
                true
            }
            _ => false,
        }
    }

    /// Does to this attempt what Slurm would do to a job of its own.
    pub fn grant(&mut self, wish: Wish, now: Timestamp) -> Option<Effect> {
        let verdict = match wish {
            Wish::Cancel => Verdict::Failed(Failure::CancelledItself),
            Wish::Requeue => Verdict::Requeued,
            Wish::Signal(number, reach) => return Some(Effect::Signal(self.id(), number, reach)),
            Wish::Step => {
                self.vitals.has_step = true;
                return None;
            }
        };
        // A trap may answer each SIGTERM with the same call.
        if std::mem::replace(&mut self.has_resigned, true) {
            return None;
        }
        // One that was warned already keeps that verdict, and now waits for Slurm's SIGTERM.
        let warning = Warning { signal: Some(SIGTERM), ..self.warning() };
        self.stop(verdict, warning, now).or(Some(Effect::Warn(self.id(), warning)))
    }

    /// Passes on a warning of the worker's end. One that cannot save runs on unless `is_final`.
    pub fn warn(&mut self, why: Eviction, is_final: bool, now: Timestamp) -> Option<Effect> {
        let since_exit = now.since(self.started + self.took);
        match (self.checkpoint(), &mut self.phase) {
            // As GraceTime starts, Slurm signals job steps alone, and all of them at once.
            (_, Phase::Settling { verdict: Verdict::Done, .. })
                if !is_final && !self.vitals.has_step && since_exit > SHORTEST_SETTLING =>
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
            (_, Phase::Running { step: Step::Muster, .. }) => self.kill(why, now),
            (Some(_), Phase::Running { .. }) => {
                self.stop(Verdict::Evicted(why), self.warning(), now)
            }
            (None, Phase::Running { .. }) if !is_final => None,
            _ => self.kill(why, now),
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

    fn stop(&mut self, verdict: Verdict, warning: Warning, now: Timestamp) -> Option<Effect> {
        let Phase::Running { stopped: stopped @ None, .. } = &mut self.phase else { return None };
        *stopped = Some(Stopped { verdict, is_killed: false, deadline: now + warning.grace });
        Some(Effect::Warn(self.id(), warning))
    }

    /// The next time at which it is to be stopped, and with what verdict.
    fn next_stop(&self, limit: Option<(Timestamp, Duration)>) -> Option<(Timestamp, Verdict)> {
        let Phase::Running { step: step @ (Step::Command | Step::Until), stopped: None, .. } =
            self.phase
        else {
            return None;
        };
        let timeout = self.timeout;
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
        match &self.phase {
            Phase::Running { stopped: Some(stopped), .. } => Some(stopped.deadline),
            Phase::Running { .. } => self.next_stop(limit).map(|(time, _)| time),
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
                self.job.clone(),
                verdict.clone(),
                std::mem::take(&mut self.remains),
            );
            self.phase = Phase::Collecting { holds_seat: !went_well(verdict) };
            return Some(collect);
        }
        let Some((_, verdict)) = self.next_stop(limit) else {
            return self.kill(Eviction::Recalled, now);
        };
        let mut warning = self.warning();
        if let Some((end, _)) = limit {
            warning.grace = warning.grace.min(end.since(now));
        }
        self.stop(verdict, warning, now)
    }

    pub fn is_out_of_time(&self) -> bool {
        let out_of_time = Verdict::Evicted(Eviction::TimeLimit);
        matches!(&self.phase, Phase::Running { stopped: Some(it), .. } if it.verdict == out_of_time)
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
            (None, status) => match self.job.judge(step, &status) {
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
            lingers: self.lingers,
        }
    }
}

fn went_well(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Done | Verdict::NextRound)
}
