//! Options that several commands share, and the formats of their values.

mod advice;
mod fleet;
mod placeholders;
mod task;

pub use fleet::FleetOptions;
pub use task::TaskOptions;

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
    let as_sbatch =
        scavenge_deploy::options::parse_time(text).filter(|_| text.contains([':', '-']));
    as_sbatch.map_or_else(|| duration(text), |limit| Ok(limit.min(LONGEST)))
}

/// A number of bytes, as in 500M or 20G.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim_end_matches(['i', 'B']).to_uppercase();
    let power = ["K", "M", "G", "T"].iter().position(|unit| text.ends_with(unit));
    let bytes = power
        .and_then(|at| text[..text.len() - 1].parse::<u64>().ok()?.checked_mul(1024 << (10 * at)));
    bytes.ok_or("a size is a whole number with a unit, as in 500M or 20G")
}
