//! File operations that survive a crash.

use nix::sys::statvfs::statvfs;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A hidden name beside `path` that nobody else uses.
pub fn sibling(path: &Path) -> PathBuf {
    path.with_file_name(format!(".tmp-{:016x}", fastrand::u64(..)))
}

/// Whether [`sibling`] has made this name.
pub fn is_a_sibling(path: &Path) -> bool {
    path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b".tmp-"))
}

/// Puts `bytes` at `path` whole or not at all, synced, readable by the user alone.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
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

/// Makes a folder that only the user can enter, unless it is there.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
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

/// Adds the permission `bits` to `path`, whose metadata is `about`.
pub fn permit(path: &Path, about: &fs::Metadata, bits: u32) -> io::Result<()> {
    match about.permissions().mode() {
        mode if mode & bits == bits => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode | bits)),
    }
}

/// Lets its owner read a file or folder that a task has locked, so that it can be synced and
/// copied.
pub fn make_readable(path: &Path, about: &fs::Metadata) -> io::Result<()> {
    permit(path, about, if about.is_dir() { 0o500 } else { 0o400 })
}

/// Whether the disk or the user's quota is used up.
pub fn means_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// What a file system has left, where it has a limit. A quota may allow less.
#[derive(Clone, Copy, Default)]
pub struct Free {
    pub bytes: Option<u64>,
    pub files: Option<u64>,
}

/// The free space on the file system that holds `folder`.
pub fn free(folder: &Path) -> Free {
    statvfs(folder).map_or(Free::default(), |it| Free {
        bytes: (it.blocks() > 0).then(|| it.blocks_available().saturating_mul(it.fragment_size())),
        files: (it.files() > 0).then(|| it.files_available()),
    })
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

/// Makes a file with `make`. Its folder is made only if the file cannot be, which saves calls on a
/// shared file system.
pub fn in_its_folder<T>(file: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let make_folder = || file.parent().map_or(Ok(()), fs::create_dir_all);
    make().or_else(|_| make_folder().and_then(|()| make()))
}

/// Gives an existing file the present time, by its file server's clock.
pub fn touch(path: &Path) -> io::Result<()> {
    use nix::sys::stat::{UtimensatFlags, utimensat};
    let now = nix::sys::time::TimeSpec::UTIME_NOW;
    Ok(utimensat(nix::fcntl::AT_FDCWD, path, &now, &now, UtimensatFlags::FollowSymlink)?)
}
