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

/// `BATCH`, `BATCH/7` or `BATCH/1,5-9`
pub fn selection(text: &str) -> Result<Selection, String> {
    let Some((name, numbers)) = text.split_once('/') else {
        return Ok(Selection::Batch(text.parse()?));
    };
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    };
    let numbers: Option<_> = numbers.split(',').map(range).collect();
    let numbers = numbers.ok_or("a task is named BATCH/NUMBER, as in reconstruct/7")?;
    Ok(Selection::Tasks(name.parse()?, numbers))
}

/// The whole pool, if there are none.
pub fn union(mut all: Vec<Selection>) -> Selection {
    if all.len() > 1 { Selection::Several(all) } else { all.pop().unwrap_or(Selection::Pool) }
}

/// A number of bytes, as in 500M or 20G.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim_end_matches(['i', 'B']).to_uppercase();
    let power = ["K", "M", "G", "T"].iter().position(|unit| text.ends_with(unit));
    let bytes = power
        .and_then(|at| text[..text.len() - 1].parse::<u64>().ok()?.checked_mul(1024 << (10 * at)));
    bytes.ok_or("a size is a whole number with a unit, as in 500M or 20G")
}
