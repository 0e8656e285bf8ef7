//! The folders that an attempt inherits.
//!
//! A generation is whole once its checkpoint folder exists. An attempt that was given up for lost
//! may still be writing to its own, so a successor works in a copy, never in the same place.

use crate::launch::{Node, Paths};
use crate::machine::Job;
use scavenge_common::files::{self, if_present};
use scavenge_common::ids::TaskId;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::worker::Folders;
use std::{fs, io};

pub fn inherit(node: &Node, job: &Job, is_abandoned: &dyn Fn() -> bool) -> io::Result<()> {
    let (paths, assignment) = (node.paths(job), &job.assignment);
    if paths.checkpoint.try_exists()? {
        return Ok(());
    }
    copy_newest(&node.pool, assignment.attempt.task, assignment.folders, &paths, is_abandoned)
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
        files::remove_tree(&draft).and_then(|()| files::remove_tree(&paths.output))?;
        if let Some(source) = source {
            // The checkpoint first, so that the output is never older than it.
            if_present(files::copy_tree(&pool.checkpoint(task, source), &draft, is_abandoned))?;
            if_present(files::copy_tree(&pool.output(task, source), &paths.output, is_abandoned))?;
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
