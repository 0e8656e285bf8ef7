//! What the machine asks of a scheduler, and what comes back.

use scavenge_common::ids::{JobId, Name};
use scavenge_deploy::types::{Listing, PilotOrder, Refusal};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Submit(Box<PilotOrder>),
    List,
    /// A pilot that we take for pending may have just started, and be about to get tasks.
    Cancel {
        fleet: Name,
        jobs: Vec<JobId>,
        only_if_pending: bool,
        is_repeated: bool,
    },
    /// Keeps a standby from starting for so long, or with `None` makes it a pilot like any other.
    HoldBack(PilotId, Option<Duration>),
    ReadLog(PilotId),
    /// Has no answer.
    RemoveLog(JobId),
}

#[derive(Debug)]
pub enum Outcome {
    Submitted(Result<JobId, Refusal>),
    Listed(Result<Listing, Refusal>),
    /// Of a cancellation, or of holding back.
    Changed(Result<(), Refusal>),
    /// The end of the log.
    Log(String),
}

/// Two clusters may give the same job id, but a fleet is in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PilotId {
    pub fleet: Name,
    pub job: JobId,
}
