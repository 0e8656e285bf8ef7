//! Results that a task gets from `scavenge results` and its kin, and so reads from no file.

use super::Item;
use crate::ids::Name;
use std::fs;
use std::path::Path;

const PREFIX: &str = ".results-read.";

/// Leaves a note in the task's scratch folder.
pub fn note_results_read(scratch: &Path, batch: &Name, version: u64) {
    let _ = fs::write(scratch.join(format!("{PREFIX}{batch}")), version.to_string());
}

pub fn results_read(scratch: &Path) -> impl Iterator<Item = Item> {
    fs::read_dir(scratch).into_iter().flatten().flatten().filter_map(|entry| {
        let batch = entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok()?;
        Some(Item::Results(batch, fs::read_to_string(entry.path()).ok()?.parse().ok()?))
    })
}
