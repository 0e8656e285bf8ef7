use super::task::is_default;

use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};

/// The pool's GPU time, in GPU-seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AccountRecord {
    pub held: f64,
    pub useful: f64,
    pub lost: f64,
    pub failed: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub saving: f64,
    /// The seconds that recent attempts have run, and how many of them an eviction has cost work.
    #[serde(skip_serializing_if = "is_default")]
    pub exposure: (f64, f64),
    /// When this record was stored. Workers that a restart finds have held their GPUs since.
    pub as_of: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetRecord {
    pub name: Name,
    pub spec: FleetSpec,
    pub size: u32,
    /// The shape that the fleet's pilots have really offered: the most GPUs, CPUs and time, and the
    /// least memory.
    pub seen: Option<PilotShape>,
    /// The pilots that the fleet had when its options last changed.
    #[serde(default)]
    pub outdated: Vec<JobId>,
    /// The pilots that no listing has shown yet, with when each was submitted.
    #[serde(default)]
    pub unlisted: Vec<(JobId, Timestamp)>,
    #[serde(default)]
    pub fallback_of: Option<Name>,
}
