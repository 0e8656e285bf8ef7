//! What the roster and the fleets have to tell each other, as each sees one side of a pilot.

use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::JobId;
use scavenge_common::verdict::Eviction;

/// What a worker has shown of itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkerNews {
    /// The worker is new, in a job that has run before.
    Restarted,
    Linked(PilotShape),
    /// The worker has submitted this job as its fleet's standby.
    Submitted(JobId),
    Warned,
    Silent,
    /// The worker has been silent for so long that its tasks have been taken back.
    Lost,
    Left,
    /// The worker is leaving, having waited in vain for the rest of a gang's workers.
    GaveUpOnGang,
}

/// What has become of the job around a worker.
#[derive(Clone, Copy, Debug)]
pub enum PilotNews {
    Suspended,
    /// The fleet has shrunk, and can do without this pilot once its tasks have ended.
    Surplus,
    Over(Eviction),
    /// The pilot was held while it ran, and the next would be too.
    Held,
}
