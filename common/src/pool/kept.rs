//! `kept/`: what tasks have made that is no current result. Only `clean` and `remove` delete it.

use super::Pool;
use crate::files::{self, if_present};
use crate::ids::Name;
use crate::{fresh, tree};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A folder in a checkpoint that holds this file is a save of our own helpers', which a task that
/// is done has no use for.
pub const DISPOSABLE: &str = ".scavenge-disposable";

/// The kinds of thing that are kept. Each is named after its kind and an attempt, as `result.2`.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    /// A result that a redo has set aside.
    Result,
    /// The output of an attempt that failed or was cancelled.
    Output,
    Checkpoint,
    /// What a task had written in place, or a link to where that was moved aside.
    Made,
}

impl Kept {
    pub fn word(self) -> &'static str {
        match self {
            Self::Result => "result",
            Self::Output => "output",
            Self::Checkpoint => "checkpoint",
            Self::Made => "made",
        }
    }

    pub fn of(path: &Path) -> Option<Self> {
        let (word, _) = path
            .file_name()?
            .to_str()?
            .split_once('.')
            .filter(|(_, rest)| rest.starts_with(char::is_numeric))?;
        [Self::Result, Self::Output, Self::Checkpoint, Self::Made]
            .into_iter()
            .find(|it| it.word() == word)
    }
}

impl Pool {
    pub fn all_kept(&self) -> PathBuf {
        self.root.join("kept")
    }

    pub fn kept_of(&self, batch: &Name) -> PathBuf {
        self.all_kept().join(batch.as_str())
    }

    pub fn kept_for(&self, batch: &Name, number: u32) -> PathBuf {
        self.kept_of(batch).join(number.to_string())
    }

    pub fn kept(&self, batch: &Name, number: u32, kind: Kept, attempt: u32) -> PathBuf {
        self.kept_for(batch, number).join(format!("{}.{attempt}", kind.word()))
    }

    /// Where `remove` leaves the files that a batch's tasks have written into their snapshot.
    pub fn rescued(&self, batch: &Name) -> PathBuf {
        self.unclaimed().join("snapshots").join(batch.as_str())
    }

    /// The folder from which nothing deletes.
    pub fn unclaimed(&self) -> PathBuf {
        self.root.join("unclaimed")
    }
}

/// Moves `folder` to `place`, and returns whether it was there to be moved. What has that name
/// already gets another, as attempts are counted anew after a repair.
pub fn keep(folder: &Path, place: &Path) -> io::Result<bool> {
    if !fresh::exists(folder)? {
        return Ok(false);
    }
    let parent = place.parent().unwrap_or(place);
    fresh::ways_to([parent]);
    fs::create_dir_all(parent)?;
    if fresh::exists(place)? {
        if_present(fs::rename(place, fresh::unused(place)?))?;
    }
    files::move_folder(folder, place)?;
    parent.ancestors().take(4).try_for_each(files::sync).map(|()| true)
}

/// What a task's folder in `kept/` holds, in order of name. A link is given as what it leads to,
/// and left out if that has gone.
pub fn list(folder: &Path) -> Vec<(Kept, PathBuf)> {
    let entries =
        fresh::names(folder).unwrap_or_default().into_iter().map(|name| folder.join(name));
    let describe = |path: PathBuf| match Kept::of(&path)? {
        Kept::Made if path.is_symlink() => {
            Some((Kept::Made, fs::read_link(path).ok().filter(|it| it.symlink_metadata().is_ok())?))
        }
        kind => Some((kind, path)),
    };
    let mut all = Vec::from_iter(entries.filter_map(describe));
    all.sort_by(|one, other| one.1.cmp(&other.1));
    all.dedup();
    all
}

/// The bytes in a file, or in all that is below a folder.
pub fn size(path: &Path) -> u64 {
    let own = fs::symlink_metadata(path).ok();
    let below =
        own.iter().filter(|it| it.is_dir()).flat_map(|_| tree::list(path).unwrap_or_default());
    below.map(|it| it.1).chain(own.clone()).filter(|it| it.is_file()).map(|it| it.len()).sum()
}
