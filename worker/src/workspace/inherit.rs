//! The folders that an attempt inherits.
//!
//! A generation is whole once its checkpoint folder exists. An attempt that was given up for lost
//! may still be writing to its own, so a successor works in a copy, never in the same place.

use super::{Paths, links, saves};
use crate::machine::Work;
use scavenge_common::files::{self, if_present};
use scavenge_common::pool::Pool;
use scavenge_common::protocol::worker::Assignment;
use scavenge_common::{fresh, tree};
use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

/// Returns a digest of the saves that the attempt starts from. Of a gang, the first member makes
/// the folders, and the others only look.
pub fn inherit(
    pool: &Pool,
    work @ Work { assignment, spec }: &Work,
    paths: &Paths,
    umask: u32,
    is_abandoned: &dyn Fn() -> bool,
) -> io::Result<Option<u64>> {
    let is_there = fresh::exists(&paths.checkpoint)?;
    if is_there {
        // This host may remember the folders from before another one had its turn.
        [&paths.checkpoint, &paths.output].into_iter().for_each(|folder| fresh::tree(folder));
    }
    if !work.leads() {
        return Ok(None);
    }
    if !is_there {
        copy_newest(pool, assignment, paths, is_abandoned)?;
        // The checkpoint folder was made under the worker's umask, and may be published.
        let about = fs::metadata(&paths.checkpoint)?;
        let mode = about.permissions().mode() & !0o077 | 0o077 & !umask;
        let _ = fs::set_permissions(&paths.checkpoint, fs::Permissions::from_mode(mode));
    }
    note_round(pool, assignment, assignment.round);
    Ok(Some(saves::stamp(paths, spec)))
}

/// Notes which round the folders are ready for, which `repair` could not tell from their content.
pub fn note_round(pool: &Pool, assignment: &Assignment, round: u32) {
    let note = pool.round_note(assignment.attempt.task, assignment.folders.current);
    if round == 1 || fs::write(&note, round.to_string()).is_err() {
        let _ = fs::remove_file(note);
    }
}

fn copy_newest(
    pool: &Pool,
    assignment: &Assignment,
    paths: &Paths,
    is_abandoned: &dyn Fn() -> bool,
) -> io::Result<()> {
    let (task, folders) = (assignment.attempt.task, assignment.folders);
    let older = || folders.oldest..folders.current;
    let newest = || -> io::Result<Option<u32>> {
        for generation in older().rev() {
            if fresh::exists(&pool.checkpoint(task, generation))? {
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
        if source.is_none() && assignment.round > 1 {
            return Err(io::Error::other(
                "the checkpoint of its earlier rounds has been deleted; `scavenge retry --redo` \
                 with this task's name starts it from round 1",
            ));
        }
        if let Some(source) = source {
            [pool.checkpoint(task, source), pool.output(task, source)]
                .iter()
                .for_each(|it| fresh::tree(it));
            let receipts = [source, folders.current].map(|it| pool.receipt_of_saves(task, it));
            if_present(fresh::read(&receipts[0]).and_then(|it| fs::write(&receipts[1], it)))?;
            // The checkpoint is copied first, so that the output is never older than it.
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
