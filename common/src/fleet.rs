//! What the pilots of a fleet ask of Slurm.

use crate::seats::Capacity;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The most pilots in one fleet.
pub const MOST_PILOTS: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetSpec {
    /// Arguments for sbatch, as `--name=value` where Scavenge knows the option.
    pub sbatch: Vec<String>,
    /// What those arguments ask for.
    pub shape: PilotShape,
    pub idle_exit: Duration,
    /// Whether a pilot may start a coordinator when the pool has none.
    pub heals: bool,
}

/// What one pilot offers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PilotShape {
    pub capacity: Capacity,
    pub lifetime: Option<Duration>,
}
