//! What workers and the coordinator tell each other.
//!
//! Any message may be lost, late or repeated. A heartbeat states all that the worker holds, and the
//! coordinator answers with whatever is missing.

use super::activity::{Activity, Usage};
use super::client::Submission;
use super::gang::{GangCommand, MemberState};
use super::saves::Saves;
use crate::ids::{AttemptId, BatchId, JobId, Name};
use crate::input::Input;
use crate::output::{FolderSize, SuspectFile};
use crate::problem::Problem;
use crate::process::ProcessId;
use crate::receipt::Receipt;
use crate::seats::{Capacity, Seat};
use crate::spec::Resubmission;
use crate::spec::{BatchSpec, LiveOptions, Options};
use crate::time::{Timestamp, seconds};
use crate::verdict::{MemoryShortage, Verdict};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

pub const DEFAULT_LEASE: Duration = seconds(60);

pub fn heartbeat_interval(lease: Duration) -> Duration {
    (lease / 8).min(seconds(10))
}

/// How long a worker that a gang needs waits for the other members' workers.
pub fn gathering_time(idle_exit: Duration) -> Duration {
    (idle_exit * 30).min(idle_exit + seconds(600))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    Heartbeat(Box<Heartbeat>),
    /// The attempt's processes are gone and its seat is free, though its verdict has yet to settle.
    Vacated(AttemptId),
    Report(Box<Report>),
    Goodbye,
    /// The first attempt has succeeded, and the second, a spare, has taken its seat.
    SpareStarted(AttemptId, AttemptId, Seat),
    Several(Vec<FromWorker>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub info: WorkerInfo,
    /// Every attempt whose report has not been acknowledged, with its seat while it has one.
    pub held: Vec<(AttemptId, Option<Seat>)>,
    /// The batches whose `--setup` the worker is running.
    pub preparing: Vec<BatchId>,
    pub time_left: Option<Duration>,
    /// Whether the worker has been warned, and starts nothing more.
    pub warned: bool,
    /// The state of each gang member among `held` that is ready or stopping.
    pub members: Vec<(AttemptId, MemberState)>,
    /// What the user should know of how the worker runs their tasks.
    pub remarks: Vec<Problem>,
    /// The activity of the attempts among `held` whose commands are running.
    pub activity: Vec<(AttemptId, Activity)>,
    /// Seats that are out of use, each with the attempt whose processes will not die.
    pub retired: Vec<(AttemptId, Seat)>,
    /// The GPUs that the worker leaves to other processes for now.
    pub yielded: Yielded,
    /// The rest of the GraceTime, unless a task is using it to save.
    pub grace_left: Option<Duration>,
}

/// The positions of some of a worker's GPUs, each with the process that it is left to, in words.
pub type Yielded = std::collections::BTreeMap<usize, String>;

impl WorkerInfo {
    /// Whether this worker is a later start of the other's pilot.
    pub fn replaces(&self, other: &Self) -> bool {
        self.restarts > other.restarts
            && self.pilot.is_some()
            && (self.pilot, &self.fleet) == (other.pilot, &other.fleet)
    }
}

/// What never changes about a worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub node: String,
    /// Names that mean the same device to every worker on the node.
    pub devices: Vec<String>,
    pub capacity: Capacity,
    pub lifetime: Option<Duration>,
    pub fleet: Option<Name>,
    /// How often the worker's job has been started before, under the same id.
    #[serde(default)]
    pub restarts: u32,
    /// The worker's job, if the coordinator submitted it.
    pub pilot: Option<JobId>,
    /// Whether `run --local` started the worker.
    pub local: bool,
    pub process: Option<ProcessId>,
    /// The standby that the worker submitted, as it found no coordinator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<JobId>,
    /// The memory of each device, in MiB. Where NVML does not say, an entry is zero or the list is
    /// empty.
    #[serde(default)]
    pub card_memory: Vec<u32>,
    /// A digest of the CPU, GPUs and driver, to which an image of processes is tied. `None` where the
    /// node lets nothing be saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_kind: Option<u64>,
}

/// How an attempt ended. It is sent when every process of the attempt is gone or its warm process
/// has replied, unless `has_stuck_processes` is set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: AttemptId,
    /// The generation of folders that the attempt used.
    pub folder: u32,
    /// Whether those folders include a checkpoint, and were left for the next attempt.
    pub resumable: bool,
    pub seat: Seat,
    pub verdict: Verdict,
    pub exit_code: Option<i32>,
    pub took: Duration,
    /// The end of what a failed attempt printed.
    #[serde(rename = "last_words")]
    pub log_tail: String,
    #[serde(rename = "findings")]
    pub summary: OutputSummary,
    #[serde(default)]
    pub in_gang: bool,
    #[serde(default)]
    pub usage: Option<Usage>,
    /// Whether some process of the attempt could not be killed, and may still be in its folders.
    #[serde(rename = "lingers", default)]
    pub has_stuck_processes: bool,
}

/// What an attempt left in its folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutputSummary {
    /// Whether the attempt has left an output folder that no other attempt inherits.
    pub has_output: bool,
    /// Whether the attempt left anything for the next one to resume from.
    pub has_saved: bool,
    /// The text of `result.json`, or why it cannot be returned.
    pub result: Option<Result<String, String>>,
    /// A fingerprint that changes when the checkpoint does.
    pub checkpoint: Option<u64>,
    /// How long before its end the attempt last wrote to its checkpoint.
    #[serde(default)]
    pub unsaved: Option<Duration>,
    /// The size of the output. With [`Verdict::DiskFull`], how much the attempt had written by
    /// then.
    #[serde(default)]
    pub output_bytes: u64,
    /// The attempt's submissions that are still in the inbox. A task must not end before its tasks
    /// are added.
    #[serde(default)]
    pub submissions: Vec<Submission>,
    /// Whether the state to resume from is just as the attempt found it.
    #[serde(default)]
    pub saved_nothing: bool,
    /// Whether output that was thrown away had a file that is named like a save.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discarded_a_save: bool,
    /// The name under which the checkpoint folder is to go into the output. If the name is
    /// empty, the checkpoint takes the output's place.
    #[serde(default)]
    pub kept_checkpoint: Option<String>,
    /// The size of what is to be published.
    #[serde(default)]
    pub extent: FolderSize,
    /// The files that may be cut short, in the output that the next attempt inherits.
    #[serde(rename = "doubts", default, skip_serializing_if = "Vec::is_empty")]
    pub suspect_files: Vec<SuspectFile>,
    /// Peak resident memory, in MiB. Zero if it was not measured.
    #[serde(default)]
    pub peak_memory: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortage: Option<MemoryShortage>,
    /// Whether the task itself says that a retry would fail too.
    #[serde(rename = "is_hopeless", default, skip_serializing_if = "std::ops::Not::not")]
    pub forbids_retry: bool,
    /// What a job script has asked its next round to start with, in letters from before format 7.
    #[serde(rename = "sequel", default, skip_serializing_if = "Option::is_none")]
    pub resubmission: Option<Box<Resubmission>>,
    /// Whether the attempt could have gone on from a save, and found none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub found_no_save: bool,
    /// What the attempt has used and written. One that has not succeeded says only the second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Box<Receipt>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saves: Option<Box<Saves>>,
    /// Why a save of the attempt's processes was refused, or an image was not restored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToWorker {
    /// Answers a heartbeat. `expects_work` means that tasks will need pilots later, so a pilot
    /// that hosts the coordinator must stay. `expects_gang` means that a gang needs this worker,
    /// and waits for others.
    HeartbeatReply {
        lease: Duration,
        expects_work: bool,
        expects_gang: bool,
    },
    Assign(Box<Assignment>),
    Kill(AttemptId),
    Amend(AttemptId, LiveOptions),
    Several(Vec<ToWorker>),
    GangCommand(AttemptId, GangCommand),
    /// The attempt's report is on disk.
    Ack(AttemptId),
    /// Finish what you hold, then leave.
    Drain,
    /// Hand everything back and leave.
    Leave,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub input: Input,
    pub round: u32,
    pub seat: Seat,
    pub folders: Folders,
    /// How many members the attempt has, if it is a gang.
    pub gang: Option<u32>,
    /// Whether the attempt is a spare, which has no seat yet, and takes that of the next task of
    /// its batch to succeed.
    pub is_spare: bool,
    /// Files that an earlier attempt may have cut short. The task is not done while one of them is
    /// unchanged.
    pub suspect_files: Vec<SuspectFile>,
    pub revision: Revision,
    /// The task's spec, which is left out if it is the one of its batch that the worker was sent last.
    pub spec: Option<Arc<BatchSpec>>,
    /// The task's own options, if they differ from the spec's.
    pub options: Option<Arc<Options>>,
    /// The number of the task with the same input, in the batch that `--after-each` names.
    pub previous: Option<u32>,
    /// The size of that task's result, if it has one.
    pub previous_size: Option<FolderSize>,
    /// If the task has been done before, when its batch was submitted. What has appeared at its
    /// `--makes` paths since then is its own, unless a note says otherwise.
    pub own_since: Option<Timestamp>,
    /// Whether the task is a job that goes on with what another has left at their `--makes` paths.
    pub takes_over: bool,
    /// The history of a job script that has run before.
    pub past: Option<Box<JobHistory>>,
    /// The job id that the task takes for its own. A job script has its id in its spec.
    pub job_id: Option<JobId>,
    pub background: Background,
}

impl Assignment {
    /// A first round with no input, no seat, and nothing to go on from.
    pub fn bare(attempt: AttemptId) -> Self {
        Self {
            attempt,
            input: Default::default(),
            round: 1,
            seat: Seat::default(),
            folders: Folders::only(attempt.number),
            gang: None,
            is_spare: false,
            suspect_files: Vec::new(),
            revision: Default::default(),
            spec: None,
            options: None,
            previous: None,
            previous_size: None,
            own_since: None,
            takes_over: false,
            past: None,
            job_id: None,
            background: Default::default(),
        }
    }
}

/// What a worker must know of the pool to write an attempt's receipt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Background {
    /// When work was last asked for. What a worker has learnt of files before then is not trusted.
    pub asked: Timestamp,
    /// The batches that the task's runs after, with the versions of their results.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<(Name, u64)>,
    /// The keys of what the batch's tasks have written in place, in order, for a task that resumes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<u64>,
    /// Whether the task has started over for changed data so often that it must now go on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_its_saves: bool,
    /// For a task whose processes are saved, how long attempts run on average until one loses work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub between_evictions: Option<Duration>,
}

/// Tells apart the specs that a batch's tasks have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision {
    /// Counts the changes to what holds for the whole batch.
    pub batch: u32,
    /// Is equal for tasks with the same recipe and variables.
    pub context: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobHistory {
    /// How often this round has been started.
    pub starts: u32,
    /// What the round before asked this round to start with.
    #[serde(rename = "sequel")]
    pub resubmission: Option<Box<Resubmission>>,
}

/// The generations of a task's folders that may be on disk, each named after the attempt that
/// first used it. An attempt works in `current`, and inherits from the newest one before it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Folders {
    pub oldest: u32,
    pub current: u32,
}

impl Folders {
    pub fn only(generation: u32) -> Self {
        Self { oldest: generation, current: generation }
    }

    pub fn generations(self) -> std::ops::RangeInclusive<u32> {
        self.oldest..=self.current
    }
}
