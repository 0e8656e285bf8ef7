//! What the machine asks of a scheduler, and what comes back.

use scavenge_common::ids::{JobId, Name};
use scavenge_deploy::types::{Listing, PilotOrder, Refusal};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Submit(Box<PilotOrder>),
    List,
    /// Cancels jobs. `only_if_pending` protects a pilot that we take for pending, but that has just
    /// started and is about to get tasks.
    Cancel {
        fleet: Name,
        jobs: Vec<JobId>,
        only_if_pending: bool,
        is_repeated: bool,
    },
    /// Keeps a standby from starting for this long, or with `None` makes it an ordinary pilot.
    HoldBack(PilotId, Option<Duration>),
    ReadLog(PilotId),
    /// Deletes a pilot's log. This call has no outcome.
    RemoveLog(JobId),
}

#[derive(Debug)]
pub enum Outcome {
    Submitted(Result<JobId, Refusal>),
    Listed(Result<Listing, Refusal>),
    /// The result of a `Cancel` or a `HoldBack`.
    Changed(Result<(), Refusal>),
    /// The end of a pilot's log.
    Log(String),
}

/// Identifies a pilot. Two clusters may give the same job id, but a fleet is in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PilotId {
    pub fleet: Name,
    pub job: JobId,
}
