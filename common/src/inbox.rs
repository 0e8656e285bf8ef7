//! Letters that workers and tasks leave in the pool when no coordinator answers.
//!
//! They outlast upgrades, so they are part of the pool's format and not of the protocol.

use crate::ids::WorkerId;
use crate::pool::Pool;
use crate::protocol::client::Submission;
use crate::protocol::worker::Report;
use crate::time::Timestamp;
use crate::{files, fresh};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

/// The folder in a task's scratch folder that names the letters which it has posted.
const TRACES: &str = ".scavenge-letters";
/// The first bytes of every letter.
const HEADER: [u8; 2] = [0, 1];

#[derive(Clone, Debug, PartialEq)]
pub struct Letter {
    /// The name of the letter's file, by which it is removed.
    pub name: String,
    pub from: WorkerId,
    pub message: Message,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Report(Box<Report>),
    Goodbye,
    /// A submission by which a task adds tasks.
    Submit(Box<Submission>),
}

fn encode(from: WorkerId, message: &Message) -> io::Result<Vec<u8>> {
    let mut bytes = HEADER.to_vec();
    rmp_serde::encode::write_named(&mut bytes, &(from, message)).map_err(io::Error::other)?;
    Ok(bytes)
}

/// The decoder's own error is dropped, as it can quote the letter, which may hold secrets.
fn decode(letter: &[u8]) -> Option<(WorkerId, Message)> {
    rmp_serde::from_slice(letter.strip_prefix(&HEADER)?).ok()
}

fn put(pool: &Pool, name: &str, letter: &[u8]) -> io::Result<()> {
    let path = pool.inbox().join(name);
    let write = || files::write_whole(&path, letter);
    // The inbox may be gone, as a site's purge deletes empty folders.
    write().or_else(|_| {
        fresh::folder(&pool.private());
        files::make_private_folder(&pool.inbox()).and_then(|()| write())
    })
}

/// Puts a message in the inbox, and returns once it is on disk.
pub fn post(pool: &Pool, from: WorkerId, message: &Message) -> io::Result<()> {
    let name = format!("{from}-{:016x}", fastrand::u64(..));
    put(pool, &name, &encode(from, message)?)
}

/// Puts a task's submission in the inbox, and returns once it is on disk. A trace of it goes in the
/// task's `scratch` folder.
pub fn post_from_task(pool: &Pool, submission: Submission, scratch: &Path) -> io::Result<()> {
    // In the order of their names, a task's submissions are in the order that it made them.
    let name = format!("task-{:016x}-{:016x}", Timestamp::now().0, fastrand::u64(..));
    // Every letter names a sender, which for a submission nothing looks at.
    put(pool, &name, &encode(WorkerId::random(), &Message::Submit(Box::new(submission)))?)?;
    let _ = fs::create_dir_all(scratch.join(TRACES))
        .and_then(|()| fs::write(scratch.join(TRACES).join(name), ""));
    Ok(())
}

/// This file in a task's scratch folder tells its submissions that the attempt could have gone on
/// from a save, and found none.
pub const FOUND_NO_SAVE: &str = ".found-no-save";

/// The names of the letters that the task with this `scratch` folder has posted, in order.
pub fn posted_by_task(scratch: &Path) -> Vec<OsString> {
    let traces = fs::read_dir(scratch.join(TRACES)).into_iter().flatten().flatten();
    let mut names: Vec<_> = traces.map(|trace| trace.file_name()).collect();
    names.sort();
    names
}

/// The submissions in those of these letters that no coordinator has taken yet.
pub fn unread_submissions(pool: &Pool, names: Vec<OsString>) -> Vec<Submission> {
    let submission = |name| match decode(&fs::read(pool.inbox().join(name)).ok()?)? {
        (_, Message::Submit(submission)) => Some(*submission),
        _ => None,
    };
    names.into_iter().filter_map(submission).collect()
}

/// Reads every whole letter in the inbox. One that cannot be decoded is set aside under a hidden
/// name.
pub fn read(pool: &Pool) -> io::Result<Vec<Letter>> {
    let mut letters = Vec::new();
    let inbox = pool.inbox();
    for entry in
        files::if_present(fresh::retrying(&inbox, || fs::read_dir(&inbox)))?.into_iter().flatten()
    {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // A pool of format 1 may hold letters of tasks that its coordinator could not read.
        let is_set_aside = name.starts_with(".unreadable-task-");
        if (name.starts_with('.') && !is_set_aside) || !entry.file_type()?.is_file() {
            continue;
        }
        let Some(bytes) =
            files::if_present(fresh::retrying(&entry.path(), || fs::read(entry.path())))?
        else {
            continue;
        };
        match decode(&bytes) {
            Some((from, message)) => letters.push(Letter { name, from, message }),
            None if is_set_aside => {}
            None => {
                tracing::warn!("setting aside {name:?} in the inbox, which cannot be read");
                let _ = fs::rename(entry.path(), inbox.join(format!(".unreadable-{name}")));
            }
        }
    }
    letters.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(letters)
}

/// A letter that cannot be removed is read again, which does no harm.
pub fn remove(pool: &Pool, name: &str) {
    let _ = fs::remove_file(pool.inbox().join(name));
}
