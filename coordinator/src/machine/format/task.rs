use super::health::PastSeat;
use scavenge_common::ids::WorkerId;
use scavenge_common::output::{FolderSize, SuspectFile};
use scavenge_common::protocol::gang::Rendezvous;
use scavenge_common::protocol::worker::{Folders, JobHistory, Report};
use scavenge_common::receipt::SetId;
use scavenge_common::seats::{Learned, Seat};
use scavenge_common::spec::Checkpoint;
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A task as it is on disk. `tasks::Task`, which it is read into, says what each field means.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredTask {
    pub state: StoredState,
    pub attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub unstarted: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub evictions: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub rounds_done: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub accept_from: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub unreported: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub was_spare: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub folders: Option<Folders>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_saved: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_output: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub output_kib: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub has_result: bool,
    #[serde(rename = "is_gauged", skip_serializing_if = "is_default")]
    pub has_gpu_usage: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_stale: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub took: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub trouble: Option<Box<Trouble>>,
    /// Only a pool before format 7 has eras.
    #[serde(skip_serializing_if = "is_default")]
    pub era: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub extent: FolderSize,
    #[serde(skip_serializing_if = "is_default")]
    pub peak_memory: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub provenance: Option<Box<Provenance>>,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Before format 7, this is not zero once the task has been done with `--makes`.
    #[serde(skip_serializing_if = "is_default")]
    pub made: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub warning: Option<Box<Checkpoint>>,
    #[serde(skip_serializing_if = "is_default")]
    pub job_id: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub built_from: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub earlier: Option<Box<EarlierResult>>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_abandoned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_removed: bool,
}

/// What the accepted attempt left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub took: Duration,
    pub has_output: bool,
    pub output_kib: u32,
    pub has_result: bool,
    /// The size of the output folder, which is empty if the worker did not say.
    pub extent: FolderSize,
}

/// What is held in memory of a result's receipt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub sets: Vec<SetId>,
    /// Whether the receipt also has a record of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub has_own: bool,
    /// A digest of the paths of the task's outputs, if all of those are outside the pool.
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_seconds: u32,
}

/// A result that is set aside, with all that its task needs to be done again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierResult {
    pub cause: Restart,
    pub outcome: Outcome,
    #[serde(default)]
    pub provenance: Option<Box<Provenance>>,
    pub rounds_done: u32,
    pub built_from: u32,
    pub exit_code: Option<i32>,
    pub peak_memory: u32,
    pub error: Option<String>,
}

/// Why a task starts over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Restart {
    Asked,
    /// The result of its step before has gone.
    PreviousGone,
    /// The task that added it is redone. It runs only if it is added again.
    ParentRedone,
    /// The attempt that added it was cut short, and the next starts from nothing. It runs only if it
    /// is added again.
    ParentRestarted,
    /// The user has removed it. It runs only if it is listed again.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StoredState {
    Waiting(Turn),
    Running(Box<StoredRun>),
    Publishing,
    Done,
    Failed,
    Cancelled,
}

/// A waiting task's place in line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Turn {
    /// The task goes ahead of fresh tasks.
    First,
    Fresh,
    /// The task goes behind all that were waiting at this time.
    Back(Timestamp),
    /// The task waits until this time, and then goes first.
    After(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRun {
    pub worker: WorkerId,
    /// The attempt's seat, which is empty for a spare.
    pub seat: Seat,
    pub since: Timestamp,
    /// All members of a gang, including the one that `worker` and `seat` describe.
    #[serde(default)]
    pub gang: Option<Box<Gang>>,
    #[serde(default)]
    pub is_spare: bool,
    /// All attempts of a race, including the one that `worker` and `seat` describe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub racers: Vec<Racer>,
}

/// One of a task's attempts that run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Racer {
    pub attempt: u32,
    pub seat: WorkerSeat,
    pub since: Timestamp,
}

/// A worker, and a seat there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerSeat(pub WorkerId, pub Seat);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gang {
    /// The members, in order of rank.
    pub members: Vec<Member>,
    pub is_halted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(rename = "berth")]
    pub seat: WorkerSeat,
    /// The rendezvous that the member reported when it was ready.
    #[serde(rename = "meeting")]
    pub rendezvous: Option<Rendezvous>,
    pub end: Option<MemberEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemberEnd {
    pub report: Report,
    #[serde(rename = "site")]
    pub seat: Option<PastSeat>,
    /// The member's processes are known to be gone.
    #[serde(rename = "is_reported")]
    pub is_gone: bool,
}

/// What has gone wrong since the task was last asked for. Most tasks have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    /// Failures that count against `--retries`.
    pub spent: u32,
    pub error: Option<String>,
    pub failed_at: Vec<PastSeat>,
    /// How many workers in a row vanished under the task without explanation.
    pub losses: u32,
    /// The least time that the task needs, known because a time limit cut it off.
    pub needs_time: Option<Duration>,
    /// The checkpoint that the task last came back with. `unchanged` counts how often in a row that
    /// stayed the same.
    pub checkpoint: Option<u64>,
    pub unchanged: u32,
    /// How often in a row the task has filled the disk.
    #[serde(rename = "fillings")]
    pub disk_fills: u32,
    /// Evictions in a row that undid all of the task's work. `wasted` is the GPU time that they
    /// cost.
    #[serde(rename = "fruitless")]
    pub unsaved_evictions: u32,
    pub wasted: Duration,
    /// How long the task ran, in total, in evicted attempts that saved their work.
    #[serde(skip_serializing_if = "is_default")]
    pub saved: Duration,
    /// Suspect files last as long as the task's folders, so asking for the task again does not
    /// clear them.
    #[serde(rename = "doubts")]
    pub suspect_files: Vec<SuspectFile>,
    pub learned: Learned,
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<Box<JobHistory>>,
    /// The kind of node that the task's image fits, and until when it waits for one.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<(u64, Timestamp)>,
}

/// Lets fields with default values be left out. Each task is stored twice or more, and the names of
/// its fields would be most of its record.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Default for StoredState {
    fn default() -> Self {
        Self::Waiting(Turn::Fresh)
    }
}
