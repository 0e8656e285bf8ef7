//! Stories that take too long, or a stranger Slurm, for the tests with real parts.

use super::format::{Hardware, Suspicion};
use super::*;
use scavenge_common::batch::{BatchSpec, Limits, Recipe};
use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::ids::{BatchId, JobId, TaskId};
use scavenge_common::input::Input;
use scavenge_common::protocol::client::{
    Answer, FleetOrder, OnChange, Placement, Request, Submission,
};
use scavenge_common::protocol::view::Status;
use scavenge_common::protocol::worker::{Findings, FromWorker, Heartbeat, Report, WorkerInfo};
use scavenge_common::seats::Capacity;
use scavenge_common::time::seconds;
use scavenge_common::verdict::{Eviction, Verdict};
use scavenge_deploy::answers::{JobEnd, JobState, ListedJob};

const ONE_GPU: Capacity = Capacity { gpus: 1, cpus: 1, slots: None };
const HOUR: Duration = seconds(3600);

/// One task, a fleet of one-hour pilots, and a Slurm that answers at once.
struct Story {
    machine: Machine,
    now: Timestamp,
    /// Job `n` is at index `n`.
    jobs: Vec<JobState>,
}

impl Story {
    fn new(pilots: u32, estimate: Option<Duration>) -> Self {
        let now = Timestamp(1 << 40);
        let mut story =
            Self { machine: Machine::new(seconds(60), false, now), now, jobs: Vec::new() };
        let (recipe, limits) = (Recipe::default(), Limits { estimate, ..Limits::default() });
        let shape = PilotShape { capacity: ONE_GPU, lifetime: Some(HOUR) };
        let fleet = FleetSpec { sbatch: Vec::new(), shape, idle_exit: seconds(10), heals: true };
        let submission = Submission {
            spec: BatchSpec {
                name: "b".parse().unwrap(),
                recipe,
                limits,
                environment: Default::default(),
                inheritance: None,
            },
            inputs: vec![Input::default()],
            on_change: OnChange::Refuse,
            parent: None,
            placement: Placement::Pilots(FleetOrder { name: None, spec: fleet, size: pilots }),
        };
        story.apply(Event::Request(Ticket(1), Request::Submit(submission.into())));
        story
    }

    fn apply(&mut self, event: Event) {
        for effect in self.machine.apply(event, self.now) {
            match effect {
                Effect::ReadInbox => self.apply(Event::InboxRead(Vec::new())),
                Effect::Slurm(call) => {
                    let answer = self.answer(call);
                    self.apply(Event::Slurm(answer));
                }
                _ => {}
            }
        }
    }

    fn answer(&mut self, call: SlurmCall) -> SlurmAnswer {
        let listed = |(job, state): (u64, &JobState)| ListedJob {
            job: JobId(job),
            fleet: "default".parse().unwrap(),
            state: state.clone(),
            preempted: false,
        };
        match call {
            SlurmCall::Submit { .. } => {
                self.jobs.push(JobState::Pending { reason: "Priority".into() });
                SlurmAnswer::Submitted(Ok(JobId(self.jobs.len() as u64 - 1)))
            }
            SlurmCall::List => SlurmAnswer::Listed(Ok((0..).zip(&self.jobs).map(listed).collect())),
            SlurmCall::Cancel { jobs, .. } => {
                jobs.iter()
                    .for_each(|job| self.jobs[job.0 as usize] = JobState::Over(JobEnd::Preempted));
                SlurmAnswer::Cancelled
            }
            other => panic!("unexpected {other:?}"),
        }
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            self.now = self.now + seconds(1);
            self.apply(Event::Tick);
        }
    }

    fn connect(&mut self, job: u64, time_left: Duration) {
        self.jobs[job as usize] = JobState::Running;
        let info = WorkerInfo {
            node: "n1".into(),
            devices: vec!["0".into()],
            capacity: ONE_GPU,
            lifetime: Some(time_left),
            fleet: "default".parse().ok(),
            pilot: Some(JobId(job)),
            edition: scavenge_common::protocol::EDITION,
            ..WorkerInfo::default()
        };
        let heartbeat = Heartbeat { info, time_left: Some(time_left), ..Heartbeat::default() };
        self.apply(Event::Worker(WorkerId(job), FromWorker::Heartbeat(heartbeat.into())));
    }

    /// That attempt of the one task, on the worker of job 0, ends so.
    fn end(&mut self, number: u32, verdict: Verdict, took: Duration, checkpoint: Option<u64>) {
        let report = Report {
            attempt: TaskId { batch: BatchId(1), number: 1 }.attempt(number),
            folder: number,
            resumable: false,
            seat: Default::default(),
            verdict,
            exit_code: None,
            took,
            last_words: String::new(),
            findings: Findings { checkpoint, ..Findings::default() },
            in_gang: false,
            usage: None,
            lingers: false,
        };
        self.apply(Event::Worker(WorkerId(0), FromWorker::Report(report.into())));
    }

    fn status(&self) -> Status {
        match self.machine.answer(&Query::Status) {
            Ok(Answer::Status(status)) => *status,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_quarantine_expires() {
    let mut story = Story::new(1, None);
    let suspicion = Suspicion { quarantined_until: Some(story.now + HOUR), ..Suspicion::default() };
    story
        .machine
        .restore(Record::Suspicion(Hardware { node: "n1".into(), device: None }, suspicion));
    story.pass(HOUR - seconds(2));
    story.connect(0, HOUR);
    assert_eq!((story.status().quarantined.len(), story.status().tasks.running), (1, 0));
    story.pass(seconds(2));
    assert_eq!((story.status().quarantined.len(), story.status().tasks.running), (0, 1));
}

#[test]
fn a_pilot_that_hangs_is_replaced_and_named_but_one_that_boots_is_awaited() {
    let mut story = Story::new(1, None);
    story.jobs[0] = JobState::Booting;
    story.pass(HOUR);
    assert_eq!(story.jobs, [JobState::Booting]);
    story.jobs[0] = JobState::Running;
    story.pass(seconds(600));
    assert!(matches!(story.jobs[..], [JobState::Over(_), JobState::Pending { .. }]));
    assert!(story.status().notices[0].cause.contains("ran for 8m without connecting"));
}

#[test]
fn a_pilot_stuck_in_its_epilog_makes_way() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    story.apply(Event::Worker(WorkerId(0), FromWorker::Goodbye));
    story.jobs[0] = JobState::Ending;
    story.pass(seconds(30));
    assert_eq!(story.jobs.len(), 1);
    story.pass(seconds(60));
    assert_eq!(story.jobs.len(), 2);
}

#[test]
fn one_short_lived_pilot_does_not_speak_for_its_fleet() {
    let mut story = Story::new(2, Some(HOUR / 2));
    story.connect(0, seconds(5));
    story.pass(seconds(3));
    assert_eq!(story.status().tasks.running, 0);
    story.connect(1, HOUR);
    assert_eq!(story.status().tasks.running, 1);
}

#[test]
fn a_late_heartbeat_brings_no_dead_pilot_back() {
    let mut story = Story::new(1, None);
    story.jobs[0] = JobState::Over(JobEnd::Preempted);
    story.pass(seconds(20));
    story.connect(0, HOUR);
    let pilots = &story.status().fleets[0].pilots;
    assert_eq!(pilots.iter().map(|pilot| pilot.job).collect::<Vec<_>>(), [JobId(1)]);
}

#[test]
fn only_a_long_attempt_that_cannot_checkpoint_is_said_to_have_lost_its_work() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    story.end(1, Verdict::Evicted(Eviction::Preempted), seconds(59), None);
    assert_eq!(story.status().notices, []);
    story.end(2, Verdict::Evicted(Eviction::Preempted), seconds(2400), None);
    let [notice] = &story.status().notices[..] else { panic!("one notice is due") };
    assert_eq!(notice.cause, "b/1 was evicted after 40m and saved nothing, so that work was lost");
    assert!(notice.hint.starts_with("add --checkpoint"));
}

#[test]
fn cancelled_pilots_fail_a_task_only_while_it_gets_no_further() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    for attempt in 1..=38 {
        let checkpoint = Some(u64::from(attempt.min(30)));
        story.end(attempt, Verdict::Evicted(Eviction::Cancelled), seconds(1), checkpoint);
    }
    assert_eq!(story.status().tasks.running, 1);
    story.end(39, Verdict::Evicted(Eviction::Cancelled), seconds(1), Some(30));
    assert_eq!(story.status().tasks.failed, 1);
}
