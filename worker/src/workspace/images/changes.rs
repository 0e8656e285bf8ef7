//! The log of what a task has changed in place, which the preloaded library's `changes.h` writes.
//!
//! A line is a letter, the file's size and time if it was there, and its path. It ends with a NUL.

use crate::recorder::tidied;
use scavenge_common::receipt::Stamp;
use scavenge_common::text::Text;
use scavenge_common::{files, fresh};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub const OVERWRITTEN: u8 = b'W';
pub const APPENDED: u8 = b'A';
pub const UPDATED: u8 = b'U';
pub const MOVED: u8 = b'R';
pub const FOLDER: u8 = b'D';
/// The worker's own letters: the task has had the file open, and somebody else writes to it too.
pub const OPEN: u8 = b'O';
pub const SHARED: u8 = b'S';
/// All that comes before this line belongs to a success, and is never taken back.
const SUCCESS: &[u8] = b".";

/// A running task touches its log twice as often.
const BETWEEN_SIGNS_NANOSECONDS: i64 = 10_000_000_000;

pub struct Log(pub PathBuf);

#[derive(Default)]
pub struct Change {
    /// The path as the task has named it.
    pub named: PathBuf,
    /// How the file was before the first change, if it was there.
    pub before: Option<Stamp>,
    pub letters: BTreeSet<u8>,
}

/// How a task's files in place were at a save.
#[derive(Default, Serialize, Deserialize)]
pub struct Saved {
    /// The time by the file server's clock.
    pub time: i64,
    /// Each path that the task had changed, with its stamp if it was there.
    pub paths: BTreeMap<Text, Option<Stamp>>,
    /// The folders that were saved with all that they held.
    pub trees: Vec<Text>,
    /// The files that were open for writing at a position of their own.
    pub held: BTreeSet<Text>,
    pub created: Vec<Text>,
}

impl Log {
    /// The changes since the task's last success, by their real paths.
    pub fn read(&self) -> BTreeMap<PathBuf, Change> {
        let (bytes, mut all) = (fresh::read(&self.0).unwrap_or_default(), BTreeMap::new());
        let lines = bytes.rsplit(|it| *it == 0).take_while(|it| *it != SUCCESS);
        for (letter, before, named) in Vec::from_iter(lines.filter_map(parse)).into_iter().rev() {
            let first = || Change { named: named.clone(), before, ..Change::default() };
            all.entry(real(&named, letter)).or_insert_with(first).letters.insert(letter);
        }
        all
    }

    pub fn add<'a>(&self, letter: u8, paths: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
        let line = |it: &Path| [&[letter], it.as_os_str().as_encoded_bytes(), b"\0"].concat();
        self.append(&Vec::from_iter(paths.into_iter().flat_map(line)))
    }

    pub fn note_success(&self) -> io::Result<()> {
        if fresh::exists(&self.0)? { self.append(&[SUCCESS, b"\0"].concat()) } else { Ok(()) }
    }

    fn append(&self, lines: &[u8]) -> io::Result<()> {
        let open = || File::options().append(true).create(true).mode(0o600).open(&self.0);
        if lines.is_empty() {
            Ok(())
        } else {
            files::in_its_folder(&self.0, open)?.write_all(lines)
        }
    }

    /// The last time at which the task is known to have run.
    pub fn last_sign(&self) -> i64 {
        Stamp::at(&self.0).map_or(0, |it| it.1)
    }

    /// Those of `paths` that another task of the pool has changed, and may have since that time.
    pub fn changed_by_others(&self, paths: &BTreeSet<&Path>, since: i64) -> BTreeSet<PathBuf> {
        let within = |folder: PathBuf| {
            fresh::names(&folder).unwrap_or_default().into_iter().map(move |it| folder.join(it))
        };
        let (Some(name), Some(journals)) =
            (self.0.parent().and_then(Path::file_name), self.0.ancestors().nth(3))
        else {
            return BTreeSet::new();
        };
        let logs = within(journals.to_owned()).flat_map(|batch| within(batch.join(name))).map(Self);
        let (names, mut found) =
            (BTreeSet::from_iter(paths.iter().map(|it| it.file_name())), BTreeSet::new());
        for log in
            logs.filter(|it| it.0 != self.0 && it.last_sign() > since - BETWEEN_SIGNS_NANOSECONDS)
        {
            let bytes = fresh::read(&log.0).unwrap_or_default();
            let alike = bytes
                .split(|it| *it == 0)
                .filter_map(parse)
                .filter(|it| names.contains(&it.2.file_name()));
            found.extend(
                alike
                    .map(|(letter, _, named)| real(&named, letter))
                    .filter(|it| paths.contains(&**it)),
            );
        }
        found
    }
}

fn parse(line: &[u8]) -> Option<(u8, Option<Stamp>, PathBuf)> {
    let (head, path) = line.split_at(line.iter().position(|it| *it == b'/')?);
    let (letter, numbers) = head.split_first()?;
    let stamp = |(size, time): (&str, &str)| Some(Stamp(size.parse().ok()?, time.parse().ok()?, 0));
    let before = match numbers {
        [] => None,
        _ => Some(stamp(str::from_utf8(numbers).ok()?.split_once(' ')?)?),
    };
    Some((*letter, before, tidied(Text::from(path).path())))
}

/// The path without links. A rename is of the link itself, and any other change of what it leads to.
pub fn real(path: &Path, letter: u8) -> PathBuf {
    let within_its_folder = || Some(real(path.parent()?, OPEN).join(path.file_name()?));
    path.canonicalize()
        .ok()
        .filter(|_| letter != MOVED)
        .or_else(within_its_folder)
        .unwrap_or(path.into())
}
