//! The notes in the pool on what attempts have written in place.
//!
//! While an attempt runs, its journal names each file as it is created, so that this is known if the
//! node dies. When it ends, a list of what it has left takes the journal's place.

use scavenge_common::files::{self, if_present};
use scavenge_common::fresh;
use scavenge_common::ids::TaskId;
use scavenge_common::receipt::{Stamp, is_expendable};
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The keeper adds to a journal at least every 10 seconds while a file is open. So a file that has
/// changed this much later was written by somebody else.
const LATER_NANOSECONDS: i64 = 30_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// It was still being written when its attempt ended.
    Half,
    /// It was closed just as its attempt ended, or nothing is known of it. It may be a checkpoint.
    Doubtful,
    Finished,
    /// It is the last that its attempt created. That went on, and may have had more to add to it.
    Last,
    /// It is finished, and belongs to a result that is being computed again.
    Outdated,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Left {
    pub path: Text,
    pub state: State,
    pub stamp: Stamp,
}

#[derive(Serialize, Deserialize)]
pub struct List {
    pub task: TaskId,
    pub files: Vec<Left>,
}

impl Left {
    pub fn is_unchanged(&self) -> bool {
        fresh::ways_to(self.path.path().parent());
        // A `touch` does not make an old result's file the user's own.
        let is_touched = |it: Stamp| self.state == State::Outdated && it.0 == self.stamp.0;
        Stamp::at(self.path.path()).is_some_and(|it| it.is_like(self.stamp) || is_touched(it))
    }
}

impl List {
    pub fn read(file: &Path) -> Option<Self> {
        rmp_serde::from_slice(&fresh::retrying(file, || fresh::read(file)).ok()?).ok()
    }

    /// Writes the list, or deletes it if it is empty. Returns whether that worked.
    pub fn write(&self, file: &Path) -> bool {
        match rmp_serde::to_vec(self) {
            _ if self.files.is_empty() => if_present(fs::remove_file(file)).is_ok(),
            bytes => {
                bytes.is_ok_and(|it| files::in_its_folder(file, || fs::write(file, &it)).is_ok())
            }
        }
    }
}

/// Adds that these inodes are open or closed. With no news, it shows that the attempt still runs.
pub fn add(journal: &Path, news: &[(State, u64)]) {
    let letter = |state| if state == State::Half { b"O" } else { b"F" };
    let line =
        |&(state, inode): &(State, u64)| [&letter(state)[..], &inode.to_ne_bytes(), b"\0"].concat();
    let lines = if news.is_empty() {
        line(&(State::Finished, 0))
    } else {
        news.iter().flat_map(line).collect()
    };
    let _ = File::options().append(true).open(journal).and_then(|mut it| it.write_all(&lines));
}

/// The files that a journal names, each with the last that it says of it, and its inode.
pub fn read(journal: &Path) -> BTreeMap<Text, (State, u64)> {
    let bytes = fresh::read(journal).unwrap_or_default();
    let (mut rest, mut paths, mut files) = (&bytes[..], HashMap::new(), BTreeMap::new());
    while let Some(((letter, inode), tail)) =
        rest.split_first_chunk::<9>().map(|(it, tail)| ((it[0], &it[1..]), tail))
    {
        let Some(end) = tail.iter().position(|it| *it == 0) else { break };
        let inode = u64::from_ne_bytes(inode.try_into().unwrap_or_default());
        if letter == b'C' {
            let path = Text::from(super::places::tidied(Text::from(&tail[..end]).path()));
            paths.insert(inode, path.clone());
            files.insert(path, (State::Doubtful, inode));
        } else if let Some(file) = paths.get(&inode).and_then(|it| files.get_mut(it)) {
            file.0 = if letter == b'O' { State::Half } else { State::Finished };
        }
        rest = &tail[end + 1..];
    }
    files
}

/// What an attempt that vanished has left, as far as its journal says.
pub fn recover(journal: &Path) -> Vec<Left> {
    let files = read(journal);
    let last_sign = Stamp::at(journal).map_or(0, |it| it.1);
    let left = |(path, (state, inode)): (Text, (State, u64))| {
        fresh::ways_to(path.path().parent());
        let stamp = Stamp::at(path.path())?;
        let is_the_same = path.path().symlink_metadata().is_ok_and(|it| it.ino() == inode);
        (is_the_same && stamp.1 < last_sign.saturating_add(LATER_NANOSECONDS)).then_some(Left {
            path,
            state,
            stamp,
        })
    };
    let mut left = Vec::from_iter(files.into_iter().filter_map(left));
    let newest =
        left.iter_mut().filter(|it| !is_expendable(it.path.path())).max_by_key(|it| it.stamp.1);
    newest
        .filter(|it| it.state == State::Finished)
        .into_iter()
        .for_each(|it| it.state = State::Last);
    left
}
