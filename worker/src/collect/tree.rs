//! The files that a task has left, whatever it did to their permissions.

use scavenge_common::files;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub type Entry = (PathBuf, fs::Metadata);

/// Everything below `folder`, in a fixed order. Links are not followed. What its owner could not
/// read is made readable, and a folder that stays closed, as another user's does, counts as empty.
pub fn walk(folder: &Path) -> io::Result<Vec<Entry>> {
    walk_with(folder, |path, about| _ = files::make_readable(path, about))
}

/// As [`walk`], for a task that is still running: it changes nothing.
pub fn list(folder: &Path) -> io::Result<Vec<Entry>> {
    walk_with(folder, |_, _| {})
}

fn walk_with(folder: &Path, visit: impl Fn(&Path, &fs::Metadata)) -> io::Result<Vec<Entry>> {
    visit(folder, &fs::metadata(folder)?);
    let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in unless_closed(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            let Some(about) = unless_closed(entry.metadata())? else { continue };
            visit(&entry.path(), &about);
            folders.extend(about.is_dir().then(|| entry.path()));
            found.push((entry.path(), about));
        }
    }
    found.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(found)
}

/// Returns the size of its files.
pub fn sync(folder: &Path) -> io::Result<u64> {
    sync_entries(folder, &walk(folder)?)
}

pub fn sync_entries(folder: &Path, entries: &[Entry]) -> io::Result<u64> {
    let mut bytes = 0;
    for (path, about) in entries.iter().filter(|(_, it)| it.is_file() || it.is_dir()) {
        unless_closed(files::sync(path))?;
        bytes += about.len();
    }
    files::sync(folder).map(|()| bytes)
}

pub fn is_used(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

fn unless_closed<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        other => other.map(Some),
    }
}
