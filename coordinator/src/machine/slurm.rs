//! What the machine asks of Slurm, and what comes back.

use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{JobId, Name};
use scavenge_deploy::answers::{ListedJob, Refusal};

#[derive(Clone, Debug, PartialEq)]
pub enum SlurmCall {
    Submit {
        fleet: Name,
        spec: FleetSpec,
        exclude: Vec<String>,
    },
    List,
    /// A pilot that we take for pending may have just started, and be about to get tasks.
    Cancel {
        jobs: Vec<JobId>,
        only_if_pending: bool,
    },
    ReadLog(JobId),
    /// Has no answer.
    RemoveLog(JobId),
}

#[derive(Debug)]
pub enum SlurmAnswer {
    Submitted(Result<JobId, Refusal>),
    Listed(Result<Vec<ListedJob>, String>),
    Cancelled,
    Log { job: JobId, tail: String },
}
