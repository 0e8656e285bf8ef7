//! What any scheduler is asked, and what its answers mean.

use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{JobId, Name};
use std::time::Duration;

/// What a worker logs when it is told to go, so that a pilot evicted before it could connect is
/// not taken for a broken one.
pub const WARNED: &str = "warned that this worker is about to end";

/// One pilot to submit.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub fleet: Name,
    pub spec: FleetSpec,
    /// Nodes to keep off.
    pub exclude: Vec<String>,
    /// The least lifetime that is still of use, if that is known.
    pub shortest: Option<Duration>,
    /// In MiB, if it needs more than its fleet's options give.
    pub memory: Option<u32>,
    /// It starts only when the fleet has no running pilot and no older one, and this time has passed.
    pub standby: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// The pool's pilots, with those that ended lately.
    pub pilots: Vec<ListedJob>,
    /// Whether any job of this user's is queued or running.
    pub has_live_jobs: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedJob {
    pub job: JobId,
    pub fleet: Name,
    pub state: JobState,
    /// Its grace time has started, whatever its state says.
    pub preempted: bool,
    /// It waits for the fleet's other pilots to end.
    pub is_standby: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    /// With the reason, once the scheduler has one.
    Pending(Option<Delay>),
    /// It has a node, which is being powered up.
    Booting,
    Running,
    Suspended,
    /// Its processes are being ended.
    Ending,
    Over(JobEnd),
}

/// Why a job has not started.
#[derive(Clone, Debug, PartialEq)]
pub struct Delay {
    /// In the scheduler's words.
    pub reason: String,
    pub outlook: Outlook,
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// Its turn comes in the normal course of things.
    Passing,
    /// It passes, but may take days.
    Lasting,
    NeedsAPerson,
    /// This job will not start, but another like it may.
    Spoiled,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobEnd {
    Preempted,
    Cancelled,
    TimeLimit,
    NodeFailed,
    /// Its script ended, well or badly, or never started.
    Exited,
}

/// Why a call failed, in the scheduler's words.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The user may have no more jobs until one has ended.
    AtLimit(String),
    NotNow(String),
    /// It may have taken effect all the same.
    Unanswered(String),
    /// The same call will fail again.
    Rejected(String),
}

impl Refusal {
    pub fn words(&self) -> &str {
        let (Self::AtLimit(words)
        | Self::NotNow(words)
        | Self::Unanswered(words)
        | Self::Rejected(words)) = self;
        words
    }
}

/// The job that this process runs in.
#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    pub node: Option<String>,
    pub cpus: Option<u32>,
    /// In MiB.
    pub memory: Option<u32>,
    pub processes: Option<u32>,
    /// The node's own numbers for the job's GPUs. With `ConstrainDevices` the device list counts
    /// from 0 in every job, so only these tell one card from another.
    pub gpu_numbers: Vec<String>,
}

pub enum Prospect {
    /// Its grace time has started already.
    Preempted,
    /// `None` if the job has no time limit, or the scheduler does not say.
    TimeLeft(Option<Duration>),
}
