//! Seeing what another host has written.
//!
//! An NFS client remembers a name, or its absence, for up to a minute. Opening the folder makes it
//! ask the server again; `stat` does not. Opening a file does the same for its size and content.

use crate::files::if_present;
use nix::libc::{O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use walkdir::WalkDir;

/// Makes the names in this one folder current.
pub fn folder(folder: &Path) {
    let _ = File::options().read(true).custom_flags(O_DIRECTORY).open(folder);
}

/// Makes the names in these folders current, and those that lead to them.
pub fn ways_to<'a>(folders: impl IntoIterator<Item = &'a Path>) {
    let outermost_first: BTreeSet<&Path> = folders.into_iter().flat_map(Path::ancestors).collect();
    outermost_first.into_iter().for_each(folder);
}

/// Makes all that is below `root` current.
pub fn tree(root: &Path) {
    let files = WalkDir::new(root).into_iter().flatten().filter(|it| it.file_type().is_file());
    for file in files {
        let _ = File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(file.path());
    }
}

/// Runs `act` on `path`, and believes that the path is missing only after asking the server.
pub fn retrying<T>(path: &Path, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match act().map_err(stale_as_missing) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ways_to(path.parent());
            act().map_err(stale_as_missing)
        }
        other => other,
    }
}

/// Whether a file that other hosts make and delete exists now.
pub fn exists(path: &Path) -> io::Result<bool> {
    path.parent().into_iter().for_each(folder);
    Ok(if_present(fs::symlink_metadata(path).map_err(stale_as_missing))?.is_some())
}

/// The names in a folder, of which there are none if it is missing.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match if_present(retrying(folder, || fs::read_dir(folder))) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => None,
        other => other?,
    };
    entries.into_iter().flatten().map(|it| Ok(it?.file_name().to_string_lossy().into())).collect()
}

/// Reads the current content of a file that other hosts make and replace.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    path.parent().into_iter().for_each(folder);
    fs::read(path).map_err(stale_as_missing)
}

/// Sends what has been written on to the server, as NFS does whenever a descriptor is closed.
pub fn share(file: &impl std::os::fd::AsFd) {
    drop(file.as_fd().try_clone_to_owned());
}

/// A stale handle is how NFS says that another host has deleted the file.
fn stale_as_missing(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::StaleNetworkFileHandle => io::Error::new(ErrorKind::NotFound, error),
        _ => error,
    }
}

/// `wanted`, or else the first of `wanted.2`, `wanted.3`… that does not exist.
pub fn unused(wanted: &Path) -> io::Result<std::path::PathBuf> {
    let (mut place, mut count) = (wanted.to_owned(), 1);
    while exists(&place)? {
        count += 1;
        place = wanted.to_owned();
        place.as_mut_os_string().push(format!(".{count}"));
    }
    Ok(place)
}
