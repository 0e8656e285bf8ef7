//! File operations that survive a crash.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A hidden name beside `path` that nobody else uses.
pub fn sibling(path: &Path) -> PathBuf {
    path.with_file_name(format!(".tmp-{:016x}", fastrand::u64(..)))
}

/// Puts `bytes` at `path` whole or not at all, synced, readable by the user alone.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = sibling(path);
    let written = write_new(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.and_then(|()| path.parent().map_or(Ok(()), sync))
}

pub(crate) fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Syncs a file, or a folder's entries.
pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network file systems cannot sync a folder, and have no need to.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        other => other,
    }
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Removes a folder, if it is there, even if a task left parts of it read-only.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fn unlock(folder: &Path) -> io::Result<()> {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(folder)?.flatten();
        let mut folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        folders.try_for_each(|entry| unlock(&entry.path()))
    }
    // A keeper may rename an empty folder for its next task, so we must not be inside one.
    if if_present(fs::remove_dir(path)).is_ok() {
        return Ok(());
    }
    let removed = match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            unlock(path).and_then(|()| fs::remove_dir_all(path))
        }
        Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        other => other,
    };
    if_present(removed).map(drop)
}

/// Renames a folder, even a read-only one: giving it another parent writes to it.
pub fn move_folder(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            permit(from, &fs::metadata(from)?, 0o700)?;
            fs::rename(from, to)
        }
        other => other,
    }
}

/// Adds these permission `bits` to what `path` has, which `about` tells of.
pub fn permit(path: &Path, about: &fs::Metadata, bits: u32) -> io::Result<()> {
    match about.permissions().mode() {
        mode if mode & bits == bits => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode | bits)),
    }
}

/// Lets its owner read a file or folder that a task has locked, so that it can be synced and copied.
pub fn make_readable(path: &Path, about: &fs::Metadata) -> io::Result<()> {
    permit(path, about, if about.is_dir() { 0o500 } else { 0o400 })
}

/// Whether the disk or the user's quota is used up.
pub fn means_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// On the file system that holds `folder`. A quota may allow less.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    let space = nix::sys::statvfs::statvfs(folder).ok()?;
    Some(space.blocks_available().saturating_mul(space.fragment_size()))
}

/// The last few kilobytes of a log; empty if it cannot be read.
pub fn tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        let length = file.metadata()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(4096)))?;
        file.take(4096).read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Copies a folder and syncs the copy, keeping links and permissions. Files that vanish meanwhile are
/// left out. Fails with [`ErrorKind::Interrupted`] once `is_abandoned` says so.
pub fn copy_tree(from: &Path, to: &Path, is_abandoned: &dyn Fn() -> bool) -> io::Result<()> {
    let about = fs::metadata(from)?;
    make_readable(from, &about)?;
    let entries = fs::read_dir(from)?;
    fs::create_dir(to)?;
    for entry in entries {
        if is_abandoned() {
            return Err(ErrorKind::Interrupted.into());
        }
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        let copied = entry.metadata().and_then(|about| {
            if about.is_dir() {
                copy_tree(&source, &target, is_abandoned)
            } else if about.is_symlink() {
                std::os::unix::fs::symlink(fs::read_link(&source)?, &target)
            } else if about.is_file() {
                make_readable(&source, &about)?;
                fs::copy(&source, &target)?;
                // Programs pick their newest checkpoint by its time.
                let copy = File::open(&target)?;
                copy.set_modified(about.modified()?)?;
                copy.sync_all()
            } else {
                Ok(())
            }
        });
        if_present(copied)?;
    }
    // Some file systems have no permissions to set.
    let _ = fs::set_permissions(to, Permissions::from_mode(about.permissions().mode() | 0o700));
    sync(to)
}
