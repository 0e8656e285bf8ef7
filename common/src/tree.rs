//! Whole folders, whatever a task has done to their permissions.

use crate::files::{if_present, make_readable, permit, sync};
use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

pub type Entry = (PathBuf, Metadata);

/// Everything below `folder`, in a fixed order with each folder before its content. Links are not
/// followed. What vanishes meanwhile is left out, and a closed folder counts as empty.
pub fn list(folder: &Path) -> io::Result<Vec<Entry>> {
    list_within(folder, |_| true)
}

/// As [`list`], but without the entries that are not wanted, and all that is below those.
pub fn list_within(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> io::Result<Vec<Entry>> {
    list_opening(folder, |_, _| Ok(()), &is_wanted)
}

/// As [`list`], but what its owner could not read is made readable first.
pub fn walk(folder: &Path) -> io::Result<Vec<Entry>> {
    list_opening(folder, make_readable, &|_| true)
}

fn list_opening(
    folder: &Path,
    open: fn(&Path, &Metadata) -> io::Result<()>,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> io::Result<Vec<Entry>> {
    let _ = open(folder, &fs::metadata(folder)?);
    let (mut found, mut roots) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(root) = roots.pop() {
        let mut entries =
            WalkDir::new(root).min_depth(1).into_iter().filter_entry(|it| is_wanted(it.path()));
        while let Some(entry) = entries.next() {
            let (about, path) = match entry.and_then(|it| Ok((it.metadata()?, it.into_path()))) {
                Ok(entry) => entry,
                Err(error) if error.io_error().is_some_and(is_out_of_reach) => continue,
                Err(error) => return Err(error.into()),
            };
            let was_closed = about.is_dir() && about.permissions().mode() & 0o500 != 0o500;
            // The walk has already failed to enter a folder that was closed, so it is walked anew.
            if open(&path, &about).is_ok() && was_closed {
                entries.skip_current_dir();
                roots.push(path.clone());
            }
            found.push((path, about));
        }
    }
    found.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(found)
}

fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

/// The bytes of all that is below `folder`.
pub fn size(folder: &Path) -> u64 {
    list(folder).unwrap_or_default().iter().map(|it| it.1.len()).sum()
}

/// Whether the folder holds anything.
pub fn is_used(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// Makes the files among `entries` read-only. One that also has a name elsewhere, as a hard link
/// to an input has, is left as it is.
pub fn protect(entries: &[Entry]) {
    let writable = || entries.iter().filter(|(_, it)| it.is_file() && !it.permissions().readonly());
    let mut names = BTreeMap::<u64, u64>::new();
    writable().for_each(|(_, about)| *names.entry(about.ino()).or_default() += 1);
    for (path, about) in writable().filter(|(_, it)| names[&it.ino()] >= it.nlink()) {
        // Some file systems have no permissions to set.
        let _ = fs::set_permissions(path, Permissions::from_mode(about.mode() & !0o222));
    }
}

/// Removes a folder, if it is there, even if parts of it are read-only.
pub fn remove(path: &Path) -> io::Result<()> {
    // A keeper may rename an empty folder for its next task, so we must not be inside one.
    if if_present(fs::remove_dir(path)).is_ok() {
        return Ok(());
    }
    let unlock = |path: &Path, about: &Metadata| {
        if about.is_dir() { permit(path, about, 0o700) } else { Ok(()) }
    };
    let removed = match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            list_opening(path, unlock, &|_| true).and_then(|_| fs::remove_dir_all(path))
        }
        Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        other => other,
    };
    if_present(removed).map(drop)
}

/// Copies a folder and syncs the copy, keeping links and permissions. Files that vanish meanwhile
/// are left out. Fails with [`ErrorKind::Interrupted`] once `is_abandoned` says so.
pub fn copy(from: &Path, to: &Path, is_abandoned: &dyn Fn() -> bool) -> io::Result<()> {
    let (entries, mut folders) = (walk(from)?, vec![(to.to_owned(), fs::metadata(from)?)]);
    fs::create_dir(to)?;
    for (source, about) in entries {
        if is_abandoned() {
            return Err(ErrorKind::Interrupted.into());
        }
        let target = to.join(source.strip_prefix(from).map_err(io::Error::other)?);
        if about.is_dir() {
            fs::create_dir(&target)?;
            folders.push((target, about));
        } else if about.is_symlink() {
            if_present(fs::read_link(&source).and_then(|link| symlink(link, &target)))?;
        } else if about.is_file() && if_present(fs::copy(&source, &target))?.is_some() {
            // Programs pick their newest checkpoint by its time.
            let copy = File::open(&target)?;
            copy.set_modified(about.modified()?)?;
            copy.sync_all()?;
        }
    }
    for (folder, about) in folders {
        // Some file systems have no permissions to set.
        let _ = fs::set_permissions(
            &folder,
            Permissions::from_mode(about.permissions().mode() | 0o700),
        );
        sync(&folder)?;
    }
    Ok(())
}
