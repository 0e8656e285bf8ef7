//! The folders that an attempt inherits.
//!
//! A generation is whole once its checkpoint folder exists. An attempt that was given up for lost
//! may still be writing to its own, so a successor works in a copy, never in the same place.

use crate::collect::{links, saves};
use crate::launch::{Node, Paths};
use crate::machine::{Launch, Work};
use scavenge_common::files::{self, if_present};
use scavenge_common::ids::TaskId;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::worker::Folders;
use scavenge_common::tree;
use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

/// Returns a digest of the saves that the attempt starts from.
pub fn inherit(node: &Node, launch: &Launch, is_abandoned: &dyn Fn() -> bool) -> io::Result<u64> {
    let (paths, Work { assignment, spec }) = (node.paths(&launch.work), &*launch.work);
    if !paths.checkpoint.try_exists()? {
        copy_newest(&node.pool, assignment.attempt.task, assignment.folders, &paths, is_abandoned)?;
        // It was made under the worker's umask, and may be published.
        let (about, umask) =
            (fs::metadata(&paths.checkpoint)?, node.umask(spec, &launch.provisions));
        let mode = about.permissions().mode() & !0o077 | 0o077 & !umask;
        let _ = fs::set_permissions(&paths.checkpoint, fs::Permissions::from_mode(mode));
    }
    Ok(saves::stamp(&paths, spec))
}

fn copy_newest(
    pool: &Pool,
    task: TaskId,
    folders: Folders,
    paths: &Paths,
    is_abandoned: &dyn Fn() -> bool,
) -> io::Result<()> {
    let older = || folders.oldest..folders.current;
    let newest = || -> io::Result<Option<u32>> {
        for generation in older().rev() {
            if pool.checkpoint(task, generation).try_exists()? {
                return Ok(Some(generation));
            }
        }
        Ok(None)
    };
    fs::create_dir_all(pool.work())?;
    let draft = pool.checkpoint_draft(task, folders.current);
    loop {
        let source = newest()?;
        tree::remove(&draft).and_then(|()| tree::remove(&paths.output))?;
        if let Some(source) = source {
            // The checkpoint first, so that the output is never older than it.
            if_present(tree::copy(&pool.checkpoint(task, source), &draft, is_abandoned))?;
            if_present(tree::copy(&pool.output(task, source), &paths.output, is_abandoned))?;
            let moves = [
                (pool.checkpoint(task, source), &*paths.checkpoint),
                (pool.output(task, source), &*paths.output),
            ];
            [&draft, &paths.output].into_iter().for_each(|copy| links::follow_copy(copy, &moves));
        }
        // A rival that finished its own copy meanwhile has been deleting our source.
        if newest()? == source {
            break;
        }
    }
    fs::create_dir_all(&draft)?;
    fs::rename(&draft, &paths.checkpoint)?;
    files::sync(&pool.work())?;
    for generation in older() {
        let _ = pool.discard(task, generation);
    }
    Ok(())
}
