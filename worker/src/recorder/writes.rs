//! The files that an attempt writes in place, and whether it has finished each.

use super::journal::{Left, State};
use super::ring::{Kind, Record};
use procfs::process::{FDTarget, Process};
use scavenge_common::receipt::{Stamp, is_expendable};
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Past this many, a file is forgotten once it is closed.
const MOST_FILES: usize = 10_000;
/// An error closes a program's files on its way out, and the program may take this long to exit.
const UNWINDING: Duration = seconds(10);
/// A script may outlive the program that a warning has killed by this long.
const GRACE: Duration = seconds(120);
/// The library tells the journal of a closing only if the file was open for longer than 50 ms.
const WORTH_TELLING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Writes {
    /// The files that the attempt has made from nothing.
    pub created: BTreeMap<PathBuf, Created>,
    /// The files that it has appended to, or changed.
    pub changed: BTreeSet<PathBuf>,
    /// The created files that may be open, by inode.
    open: HashMap<u64, PathBuf>,
    events: u64,
    /// The number of the event that created the latest file that is no log, and that file.
    last_creation: u64,
    last_created: PathBuf,
    /// The files that were closed since the journal last heard.
    untold: Vec<u64>,
}

pub struct Created {
    inode: u64,
    holder: (i32, u32),
    since: Instant,
    /// Whether the library will see it being closed, as it has no other descriptor.
    is_followed: bool,
    was_seen_open: bool,
    is_told: bool,
    is_renamed: bool,
    /// When it was closed, and the number of that event if the library saw it.
    closed: Option<(Instant, Option<u64>)>,
    /// Whether the attempt has read it afterwards.
    pub is_read_back: bool,
}

impl Created {
    pub fn is_closed(&self) -> bool {
        self.closed.is_some()
    }
}

/// How an attempt's processes have ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Success,
    /// They may have closed files that they had not finished.
    Unwound,
    Killed,
}

impl Writes {
    pub fn has(&self, path: &Path) -> bool {
        self.created.contains_key(path) || self.changed.contains(path)
    }

    pub fn create(&mut self, record: Record) {
        let (is_renamed, now) = (record.kind == Kind::Renamed, Instant::now());
        self.events += 1;
        if !is_expendable(&record.path) {
            (self.last_creation, self.last_created) = (self.events, record.path.clone());
        }
        if !is_renamed {
            self.open.insert(record.inode, record.path.clone());
        }
        let created = Created {
            inode: record.inode,
            holder: (record.process, record.detail),
            since: now,
            is_followed: true,
            was_seen_open: false,
            is_told: false,
            is_renamed,
            closed: is_renamed.then_some((now, None)),
            is_read_back: false,
        };
        self.created.insert(record.path, created);
    }

    pub fn change(&mut self, path: PathBuf) {
        if self.changed.len() < MOST_FILES {
            self.changed.insert(path);
        }
    }

    pub fn hand_on(&mut self, inode: u64) {
        self.open
            .get(&inode)
            .and_then(|it| self.created.get_mut(it))
            .into_iter()
            .for_each(|it| it.is_followed = false);
    }

    pub fn close(&mut self, inode: u64, is_seen: bool) {
        self.events += 1;
        let Some(path) = self.open.remove(&inode) else { return };
        self.untold.push(inode);
        if self.created.len() > MOST_FILES {
            self.created.remove(&path);
        } else if let Some(file) = self.created.get_mut(&path).filter(|it| it.inode == inode) {
            file.closed = Some((Instant::now(), is_seen.then_some(self.events)));
        }
    }

    pub fn has_open_files(&self) -> bool {
        !self.open.is_empty()
    }

    /// Looks at which files these `processes` have open. Returns what the journal has yet to hear.
    pub fn look(&mut self, processes: impl FnOnce() -> Vec<i32>) -> Vec<(State, u64)> {
        let is_held = |inode, (process, descriptor): (i32, u32)| {
            fs::metadata(format!("/proc/{process}/fd/{descriptor}"))
                .is_ok_and(|it| it.ino() == inode)
        };
        let open = self
            .open
            .iter()
            .filter_map(|(inode, path)| Some((*inode, self.created.get(path)?.holder)));
        let mut lost =
            BTreeMap::from_iter(open.filter(|(inode, holder)| !is_held(*inode, *holder)));
        let creators = BTreeSet::from_iter(lost.values().map(|it| it.0));
        let suspects = (!lost.is_empty()).then(processes).into_iter().flatten().chain(creators);
        for process in suspects.filter_map(|it| Process::new(it).ok()) {
            for descriptor in process.fd().into_iter().flatten().flatten() {
                let FDTarget::Path(target) = &descriptor.target else { continue };
                let holder = (process.pid, descriptor.fd.cast_unsigned());
                let is_it = |inode: &u64| {
                    self.open[inode].file_name() == target.file_name() && is_held(*inode, holder)
                };
                if let Some(inode) = lost.keys().copied().find(is_it) {
                    lost.remove(&inode);
                    self.created
                        .entry(self.open[&inode].clone())
                        .and_modify(|it| it.holder = holder);
                }
            }
        }
        let mut news = Vec::new();
        for (inode, path) in &self.open {
            let Some(file) = self.created.get_mut(path) else { continue };
            file.was_seen_open = !lost.contains_key(inode);
            if file.was_seen_open && !file.is_told && file.since.elapsed() > WORTH_TELLING {
                file.is_told = true;
                news.push((State::Half, *inode));
            }
        }
        lost.into_keys().for_each(|inode| self.close(inode, false));
        // A file system may have given the inode to a newer file.
        let closed = self.untold.drain(..).filter(|inode| !self.open.contains_key(inode));
        news.extend(closed.map(|inode| (State::Finished, inode)));
        news
    }

    /// The created files that are still there, each with how far the attempt has got with it.
    pub fn left(&self, ending: Ending) -> impl Iterator<Item = Left> {
        self.created.iter().filter_map(move |(path, file)| {
            let about = fs::symlink_metadata(path)
                .ok()
                .filter(|it| it.is_file() && it.ino() == file.inode)?;
            let state = match file.closed {
                _ if ending == Ending::Success || file.is_renamed => State::Finished,
                // A file that was appended to or updated afterwards may be a log or a database.
                _ if self.changed.contains(path) && *path == self.last_created => State::Doubtful,
                _ if self.changed.contains(path) => State::Finished,
                None if file.is_followed || file.was_seen_open => State::Half,
                None => State::Doubtful,
                // Its process has gone without closing it.
                Some((time, None)) if file.is_followed && time.elapsed() < GRACE => State::Doubtful,
                Some((time, _)) if ending == Ending::Killed || time.elapsed() > UNWINDING => {
                    State::Finished
                }
                Some((_, Some(event))) if event < self.last_creation => State::Finished,
                Some(_) => State::Doubtful,
            };
            let is_last =
                ending != Ending::Success && !file.is_renamed && *path == self.last_created;
            let state = if is_last && state == State::Finished { State::Last } else { state };
            Some(Left { path: Text::from(&**path), state, stamp: Stamp::of(&about) })
        })
    }
}
