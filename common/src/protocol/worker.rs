//! What workers and the coordinator tell each other.
//!
//! Any message may be lost, late or repeated. A heartbeat states all that the worker holds, and the
//! coordinator answers with whatever is missing.

use super::activity::{Activity, Usage};
use super::client::Submission;
use super::gang::{GangCommand, MemberState};
use crate::ids::{AttemptId, BatchId, JobId, Name};
use crate::input::Input;
use crate::output::{FolderSize, SuspectFile};
use crate::problem::Problem;
use crate::process::ProcessId;
use crate::seats::{Capacity, DeviceSet, Seat};
use crate::spec::Resubmission;
use crate::spec::{BatchSpec, LiveOptions, Options};
use crate::time::seconds;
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
    /// Its processes are gone and its seat is free, though its verdict has yet to settle.
    Vacated(AttemptId),
    Report(Box<Report>),
    Goodbye,
    /// The first has succeeded, and the second, a spare, has taken its seat.
    SpareStarted(AttemptId, AttemptId, Seat),
    Several(Vec<FromWorker>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub info: WorkerInfo,
    /// Every attempt whose report has not been acknowledged, with its seat while it has one.
    pub held: Vec<(AttemptId, Option<Seat>)>,
    /// The batches whose `--setup` it is running.
    pub preparing: Vec<BatchId>,
    pub time_left: Option<Duration>,
    /// It has been warned, and starts nothing more.
    pub warned: bool,
    /// The gang members among `held` that have something to say.
    pub members: Vec<(AttemptId, MemberState)>,
    /// What the user should know of how it runs their tasks.
    pub remarks: Vec<Problem>,
    /// Of those among `held` whose commands are running.
    pub activity: Vec<(AttemptId, Activity)>,
    /// Seats that are out of use, each with the attempt whose processes will not die.
    pub retired: Vec<(AttemptId, Seat)>,
    /// The GPUs that it leaves to other processes for now.
    pub yielded: DeviceSet,
}

impl WorkerInfo {
    /// Whether it is a later start of the other's pilot.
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
    /// How often its job has been started before, under the same id.
    #[serde(default)]
    pub restarts: u32,
    /// Its job, if the coordinator submitted it.
    pub pilot: Option<JobId>,
    /// Whether `run --local` started it.
    pub local: bool,
    pub process: Option<ProcessId>,
    /// The standby that it submitted, as it found no coordinator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<JobId>,
    /// In MiB, for each of its devices. Zero, or none at all, where NVML does not say.
    #[serde(default)]
    pub card_memory: Vec<u32>,
}

/// Sent when every process of the attempt is gone, or its warm process has replied, unless it `lingers`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: AttemptId,
    /// The generation of folders that it used.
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
    /// Some process of it could not be killed, and may still be in its folders.
    #[serde(rename = "lingers", default)]
    pub has_stuck_processes: bool,
}

/// What an attempt left in its folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutputSummary {
    pub has_output: bool,
    /// Whether it left anything for the next attempt to resume from.
    pub has_saved: bool,
    /// The text of `result.json`, or why it cannot be returned.
    pub result: Option<Result<String, String>>,
    /// Changes when the checkpoint does.
    pub checkpoint: Option<u64>,
    /// How long before its end it last wrote to its checkpoint.
    #[serde(default)]
    pub unsaved: Option<Duration>,
    /// With [`Verdict::DiskFull`], how much it had written by then.
    #[serde(default)]
    pub output_bytes: u64,
    /// What it put in the inbox and is still there. A task must not end before its tasks are added.
    #[serde(default)]
    pub submissions: Vec<Submission>,
    /// What there is to resume from is just as the attempt found it.
    #[serde(default)]
    pub saved_nothing: bool,
    /// The name under which its checkpoint folder is to go into its output.
    #[serde(default)]
    pub kept_checkpoint: Option<String>,
    /// Of what is to be published.
    #[serde(default)]
    pub extent: FolderSize,
    /// In the output that the next attempt inherits.
    #[serde(rename = "doubts", default, skip_serializing_if = "Vec::is_empty")]
    pub suspect_files: Vec<SuspectFile>,
    /// In MiB. Zero if it was not measured.
    #[serde(default)]
    pub peak_memory: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortage: Option<MemoryShortage>,
    /// It has failed, and says itself that a retry would too.
    #[serde(rename = "is_hopeless", default, skip_serializing_if = "std::ops::Not::not")]
    pub forbids_retry: bool,
    /// What a job script has asked its next round to start with.
    #[serde(rename = "sequel", default, skip_serializing_if = "Option::is_none")]
    pub resubmission: Option<Box<Resubmission>>,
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
    /// The report is on disk.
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
    /// It has no seat yet, and takes that of the next task of its batch to succeed.
    pub is_spare: bool,
    /// It is not done while one of these stands.
    pub suspect_files: Vec<SuspectFile>,
    /// Counts the changes to the batch's spec.
    pub revision: u32,
    /// Left out when the worker has been sent this revision before.
    pub spec: Option<Arc<BatchSpec>>,
    /// The task's own, if they are not the spec's.
    pub options: Option<Arc<Options>>,
    /// The number of its input in the batch that it runs `--after-each`.
    pub previous: Option<u32>,
    /// It has been done before, so what is at its `--makes` paths is its own unless a note says not.
    pub has_made: bool,
    /// For a job script that has run before.
    pub past: Option<Box<JobHistory>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobHistory {
    /// How often this round has been started.
    pub starts: u32,
    /// From the round before.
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
