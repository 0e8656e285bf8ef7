//! Options that several commands share, and the formats of their values.

mod fleet;
mod placeholders;
mod task;

pub use fleet::FleetOptions;
pub use task::TaskOptions;

use scavenge_common::protocol::client::Selection;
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

/// `BATCH` or `BATCH/NUMBER`
pub fn selection(text: &str) -> Result<Selection, String> {
    let Some((name, number)) = text.split_once('/') else {
        return Ok(Selection::Batch(text.parse()?));
    };
    let number = number.parse().map_err(|_| "a task is named BATCH/NUMBER, as in reconstruct/7")?;
    Ok(Selection::Tasks(name.parse()?, vec![number..=number]))
}
