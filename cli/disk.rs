//! How much room a pool takes, as far as that can be told quickly.

use crate::kept::{entries, folders};
use scavenge_common::files;
use scavenge_common::pool::Pool;
use scavenge_common::pool::kept;
use serde::Serialize;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use walkdir::WalkDir;

/// How long the pool is measured for. A shared file system may need minutes to list all of it.
const PATIENCE: Duration = Duration::from_millis(30);

/// How long what is kept is measured for, as the user is to decide on it.
const PATIENCE_FOR_KEPT: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Disk {
    pub used_bytes: u64,
    /// Whether the whole pool was measured in time. If not, `used_bytes` is a lower bound.
    pub is_exact: bool,
    /// The free room on the pool's file system. A quota may allow less.
    pub free_bytes: Option<u64>,
    /// The size of what `clean` would delete.
    pub kept_bytes: u64,
    /// Whether all of that was measured in time.
    pub is_kept_exact: bool,
}

impl Disk {
    /// `result_bytes` is what the coordinator has been told of the results.
    pub fn of(pool: &Pool, result_bytes: u64) -> Self {
        let (end, results) = (Instant::now() + PATIENCE, pool.all_results());
        let others = fs::read_dir(pool.root()).into_iter().flatten().flatten().map(|it| it.path());
        let others = measure(others.filter(|path| *path != results).collect(), end);
        let results = measure(vec![results], end);
        let is_exact = Instant::now() < end;
        let used_bytes = others + if is_exact { results } else { results.max(result_bytes) };
        let end = Instant::now() + PATIENCE_FOR_KEPT;
        let items = folders(entries(pool.all_kept())).flat_map(|it| kept::list(&it));
        let all = items
            .flat_map(|(_, path)| WalkDir::new(path).follow_root_links(false))
            .take_while(|_| Instant::now() < end);
        let kept_bytes = all
            .filter_map(|it| it.ok()?.metadata().ok())
            .filter(|it| it.is_file())
            .map(|it| it.len())
            .sum();
        let (free_bytes, is_kept_exact) = (files::free(pool.root()).bytes, Instant::now() < end);
        Self { used_bytes, is_exact, free_bytes, kept_bytes, is_kept_exact }
    }
}

fn measure(paths: Vec<PathBuf>, end: Instant) -> u64 {
    let entries = paths.iter().flat_map(WalkDir::new).take_while(|_| Instant::now() < end);
    entries.filter_map(|entry| entry.ok()?.metadata().ok()).map(|about| about.blocks() * 512).sum()
}
