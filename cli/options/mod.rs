//! Options that several commands share, and the formats of their values.

mod advice;
mod fleet;
mod ordering;
mod placeholders;
mod task;

pub use fleet::{FleetOptions, stored_spec};
pub use ordering::say_changes;
pub use task::TaskOptions;

use bytesize::ByteSize;
use scavenge_common::time::seconds;
use std::time::Duration;

const LONGEST: Duration = seconds(366 * 86400);

/// With a unit, and above zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(span) if span > LONGEST => Err("a duration is at most a year".into()),
        Ok(span) if span >= Duration::from_millis(1) => Ok(span),
        _ => Err("a duration is above zero and needs a unit, as in 90s, 30m or 1h30m".into()),
    }
}

/// A duration, or a time limit as sbatch spells it. A bare number has no unit, and is refused.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    match scavenge_deploy::slurm::options::parse_time(text) {
        Some(limit) if text.contains([':', '-']) => Ok(limit.min(LONGEST)),
        _ => duration(text),
    }
}

/// A number of bytes, as in 500M or 20G.
pub fn size(text: &str) -> Result<u64, &'static str> {
    // As for sbatch, the units are powers of 1024.
    let size = format!("{}iB", text.trim_end_matches(['i', 'B'])).parse::<ByteSize>();
    size.map(|size| size.as_u64()).or(Err("a size is a number with a unit, as in 500M or 20G"))
}
