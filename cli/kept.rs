//! What is kept for tasks beside their results, as the pool's files show it.

use scavenge_common::pool::Pool;
use scavenge_common::pool::kept::{self, Kept};
use scavenge_common::protocol::view::TaskView;
use scavenge_common::text::Text;
use scavenge_common::{fresh, snapshot, tree};
use serde::Serialize;
use std::path::PathBuf;

#[derive(Serialize)]
pub struct Item {
    pub what: &'static str,
    pub path: Text,
    pub bytes: u64,
}

pub fn what(kind: Kept) -> &'static str {
    match kind {
        Kept::Result => "an earlier result",
        Kept::Output => "the output of an attempt that did not succeed",
        Kept::Checkpoint => "a checkpoint",
        Kept::Made => "what an earlier attempt wrote in place",
    }
}

/// All that is kept for a task, with the folders that a retry would go on from.
pub fn of_task(pool: &Pool, task: &TaskView) -> Vec<Item> {
    let folder = pool.kept_for(&task.batch, task.id.number);
    fresh::ways_to([&*folder, &pool.work()]);
    let mut all =
        Vec::from_iter(kept::list(&folder).into_iter().map(|(kind, path)| (what(kind), path)));
    if let Some(generation) = task.folders {
        let own = [
            ("its output so far", pool.output(task.id, generation)),
            ("its checkpoint", pool.checkpoint(task.id, generation)),
        ];
        all.extend(own.into_iter().filter(|(_, path)| tree::is_used(path)));
    }
    let added = task.snapshot.iter().filter_map(|name| added_to_snapshot(pool, name));
    all.extend(added.map(|path| ("one of the files that its batch wrote into its snapshot", path)));
    all.into_iter()
        .map(|(what, path)| Item { what, bytes: kept::size(&path), path: path.into() })
        .collect()
}

/// The first of the files that tasks have written into this snapshot.
pub fn added_to_snapshot(pool: &Pool, name: &str) -> Option<PathBuf> {
    snapshot::added_files(&pool.snapshots().join(name)).next()
}

/// The folders in `kept/` of these batches' tasks.
pub fn folders(batches: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> {
    batches.into_iter().flat_map(entries)
}

/// What a folder holds, in the order of the numbers or names.
pub fn entries(folder: PathBuf) -> Vec<PathBuf> {
    let mut names = fresh::names(&folder).unwrap_or_default();
    names.sort_by_key(|name| (name.parse::<u64>().ok(), name.clone()));
    names.into_iter().map(|name| folder.join(name)).collect()
}
