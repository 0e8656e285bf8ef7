//! What workers and the coordinator tell each other.
//!
//! Any message may be lost, late or repeated. A heartbeat states all that the worker holds, and the
//! coordinator answers with whatever is missing.

use crate::batch::BatchSpec;
use crate::ids::{AttemptId, BatchId, JobId, Name};
use crate::input::Input;
use crate::process::ProcessId;
use crate::seats::{Capacity, Seat};
use crate::time::seconds;
use crate::verdict::Verdict;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

pub const DEFAULT_LEASE: Duration = seconds(60);

pub fn heartbeat_interval(lease: Duration) -> Duration {
    (lease / 8).min(seconds(10))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    Heartbeat(Box<Heartbeat>),
    /// Its processes are gone and its seat is free, though its verdict has yet to settle.
    Vacated(AttemptId),
    Report(Box<Report>),
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub info: WorkerInfo,
    /// Every attempt whose report has not been acknowledged, with its seat while it has one.
    pub held: Vec<(AttemptId, Option<Seat>)>,
    /// The batches whose `--setup` it is running.
    pub preparing: Vec<BatchId>,
    pub time_left: Option<Duration>,
    /// It has been warned, and starts nothing more.
    pub warned: bool,
}

/// What never changes about a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub node: String,
    /// Names that mean the same device to every worker on the node.
    pub devices: Vec<String>,
    pub capacity: Capacity,
    pub lifetime: Option<Duration>,
    pub fleet: Option<Name>,
    /// Its job, if the coordinator submitted it.
    pub pilot: Option<JobId>,
    /// Whether `run --local` started it.
    pub local: bool,
    pub process: Option<ProcessId>,
}

/// Sent only when every process of the attempt is gone.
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
    pub last_words: String,
    pub findings: Findings,
}

/// What an attempt left in its folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub has_output: bool,
    /// Whether it left anything for the next attempt to resume from.
    pub has_saved: bool,
    /// The text of `result.json`, or why it cannot be returned.
    pub result: Option<Result<String, String>>,
    /// Changes when the checkpoint does.
    pub checkpoint: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToWorker {
    /// Answers a heartbeat. `expects_work` means that tasks will need pilots later, so a pilot
    /// that hosts the coordinator must stay.
    Pulse {
        lease: Duration,
        expects_work: bool,
    },
    Assign(Box<Assignment>),
    Kill(AttemptId),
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
    /// Counts the changes to the batch's spec.
    pub revision: u32,
    /// Left out when the worker has been sent this revision before.
    pub spec: Option<Arc<BatchSpec>>,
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
