//! Saving what tasks have made from the folders that are about to go.

use scavenge_common::ids::{Name, TaskId};
use scavenge_common::pool::Pool;
use scavenge_common::pool::kept::{self, DISPOSABLE, Kept};
use scavenge_common::{fresh, snapshot, tree};
use std::io;
use std::path::PathBuf;

/// Moves one generation of a task's folders to `kept/`. Returns the earlier outputs whose place
/// this one takes. One that is over twice as large stays, as it got much further.
pub fn keep_folders(
    pool: &Pool,
    task: TaskId,
    batch: &Name,
    generation: u32,
    is_done: bool,
) -> io::Result<Vec<PathBuf>> {
    let (checkpoint, output) = (pool.checkpoint(task, generation), pool.output(task, generation));
    let place = |kind| pool.kept(batch, task.number, kind, generation);
    let saves =
        fresh::names(&checkpoint).unwrap_or_default().into_iter().map(|name| checkpoint.join(name));
    for save in saves.filter(|it| is_done && it.join(DISPOSABLE).exists()) {
        let _ = tree::remove(&save);
    }
    if tree::is_used(&checkpoint) {
        kept::keep(&checkpoint, &place(Kept::Checkpoint))?;
    }
    let place = place(Kept::Output);
    if is_done || !(tree::is_used(&output) && kept::keep(&output, &place)?) {
        return Ok(Vec::new());
    }
    let mut earlier = kept::list(&pool.kept_for(batch, task.number));
    earlier.retain(|(kind, path)| *kind == Kept::Output && *path != place);
    let most = if earlier.is_empty() { 0 } else { kept::size(&place).saturating_mul(2) };
    Ok(earlier.into_iter().map(|(_, path)| path).filter(|it| kept::size(it) <= most).collect())
}

/// Moves the files that tasks have written into a snapshot to `unclaimed/`. They are no part of
/// any result, so the user may have exported everything else and never seen them.
pub fn rescue_added_files(pool: &Pool, batch: &Name, name: &str) -> io::Result<()> {
    let (root, rescued) = (pool.snapshots().join(name), pool.rescued(batch));
    for file in Vec::from_iter(snapshot::added_files(&root)) {
        let place = rescued.join(file.strip_prefix(&root).map_err(io::Error::other)?);
        kept::keep(&file, &place)?;
    }
    Ok(())
}
