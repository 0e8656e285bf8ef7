//! Making what a task has left durable.

use scavenge_common::files;
use scavenge_common::tree::{Entry, walk};
use std::io::{self, ErrorKind};
use std::path::Path;

pub fn sync(folder: &Path) -> io::Result<()> {
    sync_entries(folder, &walk(folder)?)
}

pub fn sync_entries(folder: &Path, entries: &[Entry]) -> io::Result<()> {
    for (path, _) in entries.iter().filter(|(_, it)| it.is_file() || it.is_dir()) {
        match files::sync(path) {
            // Another user's file stays closed.
            Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            _ => {}
        }
    }
    files::sync(folder)
}
