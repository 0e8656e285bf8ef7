//! What the pool shows of itself. Field names reach `--json`, so scripts depend on them.

use super::activity::{Activity, Usage};
use crate::fleet::Site;
use crate::ids::{JobId, Name, TaskId};
use crate::input::Input;
use crate::problem::{Problem, ProblemKind};
use crate::template::Values;
use crate::time::{Timestamp, brief};
use crate::verdict::{MemoryShortage, Verdict};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
}

impl TaskState {
    pub const ALL: [Self; 5] =
        [Self::Waiting, Self::Running, Self::Done, Self::Failed, Self::Cancelled];

    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub waiting: u64,
    pub running: u64,
    pub done: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Counts {
    pub fn of(&mut self, state: TaskState) -> &mut u64 {
        match state {
            TaskState::Waiting => &mut self.waiting,
            TaskState::Running => &mut self.running,
            TaskState::Done => &mut self.done,
            TaskState::Failed => &mut self.failed,
            TaskState::Cancelled => &mut self.cancelled,
        }
    }

    pub fn add(&mut self, mut other: Self) {
        for state in TaskState::ALL {
            *self.of(state) += *other.of(state);
        }
    }

    pub fn unfinished(&self) -> u64 {
        self.waiting + self.running
    }

    pub fn total(&self) -> u64 {
        self.unfinished() + self.done + self.failed + self.cancelled
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub tasks: Counts,
    /// How many workers are connected.
    pub workers: usize,
    pub stopped: bool,
    pub batches: Vec<BatchView>,
    pub fleets: Vec<FleetView>,
    pub worker_list: Vec<WorkerView>,
    pub quarantined: Vec<QuarantineView>,
    pub notices: Vec<Problem>,
    pub gpu_hours: GpuHours,
    /// The groups of failed tasks, largest first.
    pub failures: Vec<FailureGroup>,
    /// The size of the published outputs.
    pub result_bytes: u64,
    /// The number of waiting tasks that have left their seats, and whose results are being saved.
    pub finishing: u64,
}

/// The GPU-hours that were held, and the five parts that add up to them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GpuHours {
    pub held: f64,
    /// Work that is in a result or a checkpoint.
    pub useful: f64,
    /// Work that evictions undid.
    pub lost: f64,
    pub failed: f64,
    /// The time for which tasks stood still to be saved or restored.
    pub saving: f64,
    pub running: f64,
    pub idle: f64,
}

/// Failed tasks of one batch whose errors are alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailureGroup {
    pub count: u64,
    /// One task of the group. `error` is that task's error.
    pub task: String,
    pub error: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchView {
    pub name: Name,
    /// The name of the job whose id is `name`, if the batch is one.
    pub job_name: Option<Name>,
    pub tasks: Counts,
    pub evictions: u64,
    pub paused: bool,
    pub priority: i32,
    pub fleet: Option<Name>,
    pub eta_seconds: Option<u64>,
    /// Whether the worker of `run --local` may run the batch.
    pub local: bool,
    /// Set when nothing of the batch runs, and nothing will until somebody acts.
    pub dead_end: Option<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetView {
    pub name: Name,
    pub size: u32,
    #[serde(rename = "sbatch")]
    pub arguments: Vec<String>,
    pub scheduler: String,
    pub pilots: Vec<PilotView>,
    /// Set if work waits, and none of it can use this fleet.
    pub unusable: Option<Problem>,
    /// The job that restarts the pool if all else dies. It is not among `pilots`.
    pub standby: Option<JobId>,
    /// The fleet whose fallback this is.
    pub fallback_of: Option<Name>,
    pub site: Site,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PilotView {
    pub job: JobId,
    pub state: String,
    /// The scheduler's word for why the pilot is pending.
    pub reason: Option<String>,
    /// Whether the pilot was submitted with options that its fleet no longer has.
    pub outdated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerView {
    pub id: String,
    pub node: String,
    pub devices: Vec<String>,
    pub fleet: Option<Name>,
    pub job: Option<JobId>,
    pub local: bool,
    pub connected: bool,
    pub running: usize,
    /// The number of attempts that have left their seats, and that the worker has yet to report.
    pub finishing: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuarantineView {
    pub node: String,
    pub device: Option<String>,
    pub seconds_left: u64,
}

/// How some tasks are getting on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub tasks: Counts,
    pub workers: usize,
    pub pending_pilots: usize,
    /// How long one of these tasks usually takes.
    pub typical: Option<Duration>,
    /// Done tasks whose `result.json` could not be returned.
    pub unreturned_results: u64,
    pub notices: Vec<Problem>,
    /// Set when nothing runs, and nothing will until somebody acts.
    pub dead_end: Option<Problem>,
    /// What workers have said of how they run tasks.
    pub remarks: Vec<Problem>,
    /// Why a submission that one of these tasks made was refused.
    pub refusal: Option<Problem>,
    /// The snapshots that the tasks run in.
    pub snapshots: Vec<String>,
    /// The number of waiting tasks whose results are being saved, as in [`Status`].
    pub finishing: u64,
    pub stalls: Vec<Stall>,
    /// Which batches have results from different versions of their files.
    pub mixed: Vec<Problem>,
    /// Whether the coordinator runs inside a job, from where the scheduler refuses its calls.
    pub needs_another_host: bool,
    /// Whether something that these tasks made is on its way to or from `kept/`.
    pub is_moving_files: bool,
}

/// An attempt that has run many times as long as its batch's attempts usually do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    /// The task's name as users see it.
    pub task: String,
    pub attempt: u32,
    pub usual: Duration,
    pub activity: Activity,
}

impl Stall {
    pub fn problem(&self) -> Problem {
        let Self { task, usual, activity, .. } = self;
        let ago = |time: Duration| format!("{} ago", brief(time.max(Duration::from_secs(1))));
        let printing = match activity.silent {
            Some(time) => format!("last printed {}", ago(time)),
            None => "has printed nothing".to_owned(),
        };
        // A job, whose name is its id, cannot be given other options.
        let limit = match task.contains('/') {
            true => ", and the same command with a --timeout ends all that run longer",
            false => "",
        };
        Problem::tasks(
            format!(
                "{task} may have stalled: it has run for {}, where {} is usual; it last used CPU \
                 {}, and {printing}",
                brief(activity.elapsed),
                brief(*usual),
                ago(activity.idle),
            ),
            format!(
                "it is left running; `scavenge cancel {task}`, then `scavenge retry {task}`, starts \
                 it again{limit}"
            ),
        ).about(ProblemKind::Stall)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskPage {
    pub rows: Vec<TaskView>,
    /// Whether more rows follow this page.
    pub more: bool,
    /// The version of the results of each batch that was asked for as a whole.
    pub versions: Vec<(Name, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskView {
    pub id: TaskId,
    pub batch: Name,
    pub job: Option<JobView>,
    pub input: Input,
    pub state: TaskState,
    pub attempts: u32,
    /// The number of the latest attempt. It can exceed `attempts`, which leaves out those handed
    /// back unstarted.
    pub last_attempt: u32,
    pub evictions: u32,
    pub failures: u32,
    pub round: u32,
    pub exit_code: Option<i32>,
    pub has_output: bool,
    /// The task's result, as JSON.
    pub result: Option<String>,
    /// Why the task failed, or why its result is missing.
    pub error: Option<String>,
    /// Why the task waits, or why nobody waits for it.
    pub reason: Option<String>,
    pub node: Option<String>,
    /// The GPU usage of the latest attempt that ended.
    pub usage: Option<Usage>,
    /// The size of the task's gang.
    pub members: u32,
    /// Each attempt, or each member of one, that has started, if the history was asked for.
    pub history: Option<Vec<AttemptView>>,
    /// What would end the task's wait, if the history was asked for.
    pub remedy: Option<Problem>,
    /// How long the task has been running, or how long its accepted attempt ran.
    pub elapsed: Option<Duration>,
    pub stall: Option<Stall>,
    /// The peak memory of the latest attempt that ended, in MiB.
    pub peak_memory: Option<u32>,
    /// For a task that is done, the attempts from its last fresh start to the one that was accepted.
    pub built_on: Option<RangeInclusive<u32>>,
    /// For a task that has failed or was cancelled, the generation of folders that a retry goes on from.
    pub folders: Option<u32>,
    /// Whether cancelling the task brings an earlier result back.
    pub comes_back: bool,
    /// The task's snapshot, if the history was asked for.
    pub snapshot: Option<String>,
    /// The generation of folders that its attempts write to now, or have left for the next.
    pub generation: Option<u32>,
    /// The share of each of its GPUs that an attempt takes.
    pub share: f64,
    pub is_removed: bool,
    /// Whether its attempts go on from what earlier ones have saved.
    pub is_resumable: bool,
}

/// A task of a job script.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobView {
    /// `ID`, or `ID_INDEX` for an element of an array.
    pub id: String,
    pub name: Name,
}

impl TaskView {
    /// The values for placeholders in the names of the task's files.
    pub fn values(&self) -> Values<'_> {
        Values { round: self.round, ..Values::of(&self.input, self.id.number) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptView {
    pub number: u32,
    pub rank: u32,
    pub node: Option<String>,
    pub devices: Vec<String>,
    pub job: Option<JobId>,
    pub started: Timestamp,
    pub took: Duration,
    /// How the attempt ended, or `None` while it runs.
    pub verdict: Option<Verdict>,
    /// Advice on how to save, if the attempt was warned or ran long, and saved nothing.
    pub loss: Option<Problem>,
    pub usage: Option<Usage>,
    pub peak_memory: Option<u32>,
    pub shortage: Option<MemoryShortage>,
    /// Whether the attempt is known to have left nothing for the next to build on.
    pub left_nothing: bool,
    pub saves: Option<super::saves::Saves>,
    /// Why a save was refused, or an image was not restored.
    pub notes: Vec<String>,
}

impl AttemptView {
    /// How the attempt ended, in words, or `None` while it runs.
    pub fn ending(&self) -> Option<String> {
        self.shortage.map(|it| it.to_string()).or(self.verdict.as_ref().map(Verdict::to_string))
    }
}
