//! Options that several commands share, and the formats of their values.

mod advice;
mod fleet;
mod limits;
mod ordering;
mod placeholders;
mod task;

pub use fleet::{FleetOptions, stored_spec};
pub use ordering::say_changes;
pub use placeholders::check as check_placeholders;
pub use task::TaskOptions;

pub use scavenge_common::quantity::{duration, size};

use scavenge_common::quantity::LONGEST;
use std::time::Duration;

/// A duration, or a time limit as sbatch spells it. A bare number has no unit, and is refused.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    match scavenge_deploy::slurm::options::parse_time(text) {
        Some(limit) if text.contains([':', '-']) => Ok(limit.min(LONGEST)),
        _ => duration(text),
    }
}
