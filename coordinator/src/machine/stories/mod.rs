//! Scenarios that take too long, or need too strange a Slurm, for the tests with real parts.

mod calls;
mod jobs;
mod losses;
mod pilots;
mod requests;
mod restarts;
mod saves;
mod seats;

use super::format::{Hardware, RecordKey, Suspicion, Write};
use super::*;
use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::ids::{AttemptId, BatchId, JobId, TaskId};
use scavenge_common::input::Input;
use scavenge_common::protocol::client::{
    Answer, FleetOrder, OnChange, Placement, Request, RequestId, Selection, Submission,
};
use scavenge_common::protocol::view::{Status, TaskState, TaskView};
use scavenge_common::protocol::worker::{FromWorker, Heartbeat, OutputSummary, Report, WorkerInfo};
use scavenge_common::seats::Capacity;
use scavenge_common::spec::{BatchSpec, Options, Recipe};
use scavenge_common::time::seconds;
use scavenge_common::verdict::{Eviction, Verdict};
use scavenge_deploy::types::{JobEnd, JobState, ListedJob, Listing, PilotOrder, Refusal};
use std::collections::BTreeMap;

const ONE_GPU: Capacity = Capacity { gpus: 1, cpus: 1, slots: None, memory: None };
const HOUR: Duration = seconds(3600);

/// A batch, a fleet of one-hour pilots, and a Slurm that answers at once.
struct Story {
    machine: Machine,
    now: Timestamp,
    /// Job `n` is at index `n`.
    jobs: Vec<JobState>,
    /// Every call so far, but for refused submissions.
    calls: Vec<(Timestamp, Call)>,
    /// The jobs that are held back as standbys.
    standbys: Vec<JobId>,
    /// The jobs that are pending again after they have run.
    requeued: Vec<JobId>,
    /// How many of the latest jobs the listings lack.
    lag: usize,
    submit_limit: usize,
    store: BTreeMap<RecordKey, Record>,
    /// The effects that the story has to see to itself.
    left: Vec<Effect>,
}

impl Story {
    /// A story with one task.
    fn new(pilots: u32, estimate: Option<Duration>) -> Self {
        Self::of(1, options(|it| it.resources.estimate = estimate), pilots)
    }

    /// A story whose fleet has no standby.
    fn of(tasks: u32, options: Options, pilots: u32) -> Self {
        Self::with(tasks, options, pilots, fleet())
    }

    fn with(tasks: u32, options: Options, pilots: u32, fleet: FleetSpec) -> Self {
        let (now, (jobs, calls, standbys, store, left)) = (Timestamp(1 << 40), Default::default());
        let machine = Machine::new(seconds(60), false, now);
        let mut story = Self {
            machine,
            now,
            jobs,
            calls,
            standbys,
            requeued: Vec::new(),
            lag: 0,
            submit_limit: usize::MAX,
            store,
            left,
        };
        let placement =
            Placement::Pilots(FleetOrder { name: None, spec: fleet, size: pilots }.into());
        story.submit(Submission { placement, ..submission("b", tasks, options) });
        // Pilots go in a second apart.
        story.pass(seconds((pilots.min(tasks).max(1) - 1).into()));
        story
    }

    fn submit(&mut self, submission: Submission) {
        self.apply(Event::Request(Ticket(1), None, Request::Submit(submission.into())));
        assert!(matches!(self.replies()[..], [Ok(_)]));
    }

    fn apply(&mut self, event: Event) {
        let effects = self.machine.apply(event, self.now);
        self.perform(effects);
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Store(Write::Put(record)) => _ = self.store.insert(record.key(), *record),
                Effect::Store(Write::Delete(prefix)) => {
                    self.store.retain(|key, _| !key.0.starts_with(&prefix.0));
                }
                Effect::ReadInbox => self.apply(Event::InboxRead(Vec::new())),
                Effect::Call(site, call) => {
                    let outcome = self.answer(call.clone());
                    if !matches!(outcome, Outcome::Submitted(Err(_))) {
                        self.calls.push((self.now, call));
                    }
                    self.apply(Event::Called(site, outcome));
                }
                other => self.left.push(other),
            }
        }
    }

    fn restart(&mut self) {
        (self.machine, self.left) = (Machine::new(seconds(60), false, self.now), Vec::new());
        self.store.values().for_each(|record| self.machine.restore(record.clone()));
        let effects = self.machine.start(Vec::new(), self.now);
        self.perform(effects);
    }

    /// Takes the replies that have come since the last call.
    fn replies(&mut self) -> Vec<Reply> {
        let reply = |effect| if let Effect::Reply(_, reply) = effect { Some(reply) } else { None };
        self.left.extract_if(.., |it| matches!(it, Effect::Reply(..))).filter_map(reply).collect()
    }

    fn answer(&mut self, call: Call) -> Outcome {
        let next = JobId(self.jobs.len() as u64);
        match call {
            Call::Submit(_) if self.live_jobs().len() >= self.submit_limit => {
                return Outcome::Submitted(Err(Refusal::AtLimit(
                    "QOSMaxSubmitJobPerUserLimit".into(),
                )));
            }
            Call::Submit(order) => {
                self.standbys.extend(order.standby.map(|_| next));
                self.jobs.push(JobState::Pending(None));
                return Outcome::Submitted(Ok(next));
            }
            Call::List => {
                let listed = |((job, state), order): ((u64, &JobState), &PilotOrder)| ListedJob {
                    job: JobId(job),
                    fleet: order.fleet.clone(),
                    state: state.clone(),
                    preempted: false,
                    is_requeued: self.requeued.contains(&JobId(job)),
                    is_standby: self.standbys.contains(&JobId(job)),
                };
                let jobs = (0..)
                    .zip(&self.jobs)
                    .zip(self.orders())
                    .take(self.jobs.len().saturating_sub(self.lag));
                return Outcome::Listed(Ok(Listing {
                    pilots: jobs.map(listed).collect(),
                    has_live_jobs: true,
                    is_exact: false,
                }));
            }
            Call::Cancel { jobs, .. } => {
                jobs.iter()
                    .for_each(|job| self.jobs[job.0 as usize] = JobState::Over(JobEnd::Preempted));
            }
            Call::HoldBack(pilot, time) => {
                self.standbys.retain(|job| *job != pilot.job || time.is_some())
            }
            other => panic!("unexpected {other:?}"),
        }
        Outcome::Changed(Ok(()))
    }

    fn live_jobs(&self) -> Vec<u64> {
        (0..)
            .zip(&self.jobs)
            .filter(|it| !matches!(it.1, JobState::Over(_)))
            .map(|it| it.0)
            .collect()
    }

    /// The orders so far, with that of job `n` at index `n`.
    fn orders(&self) -> Vec<&PilotOrder> {
        let orders = self
            .calls
            .iter()
            .map(|(_, call)| if let Call::Submit(it) = call { Some(&**it) } else { None });
        orders.flatten().collect()
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            self.now = self.now + seconds(1);
            self.apply(Event::Tick);
        }
    }

    fn connect(&mut self, job: u64, time_left: Duration) {
        self.connect_with(job, Heartbeat { time_left: Some(time_left), ..Heartbeat::default() });
    }

    fn connect_with(&mut self, job: u64, heartbeat: Heartbeat) {
        self.jobs[job as usize] = JobState::Running;
        let info = WorkerInfo {
            node: "n1".into(),
            devices: vec!["0".into()],
            capacity: ONE_GPU,
            lifetime: heartbeat.time_left,
            fleet: Some(self.orders()[job as usize].fleet.clone()),
            pilot: Some(JobId(job)),
            ..heartbeat.info
        };
        let heartbeat = Heartbeat { info, ..heartbeat };
        self.apply(Event::Worker(WorkerId(job), FromWorker::Heartbeat(heartbeat.into())));
    }

    /// Reports the end of attempt `number` of the first task, from the worker of job 0.
    fn end(&mut self, number: u32, verdict: Verdict, took: Duration, checkpoint: Option<u64>) {
        self.end_with(
            number,
            verdict,
            took,
            OutputSummary { checkpoint, ..OutputSummary::default() },
        );
    }

    fn end_with(&mut self, number: u32, verdict: Verdict, took: Duration, summary: OutputSummary) {
        let attempt = TaskId { batch: BatchId(1), number: 1 }.attempt(number);
        let report = report(attempt, verdict, took, summary);
        self.apply(Event::Worker(WorkerId(0), FromWorker::Report(report.into())));
    }

    fn tasks(&self) -> Vec<TaskView> {
        let (tasks, state, after) = (Selection::Pool, None, None);
        match self.machine.answer(&Query::Tasks {
            tasks,
            state,
            results: false,
            history: false,
            after,
        }) {
            Ok(Answer::Tasks(page)) => page.rows,
            other => panic!("{other:?}"),
        }
    }

    fn status(&self) -> Status {
        match self.machine.answer(&Query::Status) {
            Ok(Answer::Status(status)) => *status,
            other => panic!("{other:?}"),
        }
    }
}

fn report(attempt: AttemptId, verdict: Verdict, took: Duration, summary: OutputSummary) -> Report {
    Report {
        attempt,
        folder: attempt.number,
        resumable: false,
        seat: ONE_GPU.find_seat(Default::default(), &[], |_| true).unwrap(),
        verdict,
        exit_code: None,
        took,
        log_tail: String::new(),
        summary,
        in_gang: false,
        usage: None,
        has_stuck_processes: false,
    }
}

fn fleet() -> FleetSpec {
    let shape = PilotShape { capacity: ONE_GPU, lifetime: Some(HOUR) };
    FleetSpec { shape, idle_exit: seconds(10), ..FleetSpec::default() }
}

fn options(set: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    set(&mut options);
    options
}

fn submission(name: &str, tasks: u32, options: Options) -> Submission {
    let input = |number: u32| Input::value_of(number.to_string().as_bytes()).unwrap();
    Submission {
        spec: BatchSpec::new(name.parse().unwrap(), Recipe::default(), options),
        inputs: (1..=tasks).map(input).collect(),
        on_change: OnChange::Refuse,
        parent: None,
        parent_attempt: None,
        stale: Vec::new(),
        typed: None,
        placement: Placement::AsBefore,
    }
}
