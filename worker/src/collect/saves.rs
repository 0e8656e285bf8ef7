//! Telling whether a task has saved, and whether it has got any further.

use super::tree::{Entry, walk};
use crate::launch::Paths;
use scavenge_common::batch::BatchSpec;
use sha2::{Digest, Sha256};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Larger files count as changed when their size or time has.
const LARGEST_COMPARED: u64 = 4 << 20;

/// Changes with any save. What a task writes to its output counts only if that is where it may
/// keep its state: a log there is no save.
pub fn stamp(paths: &Paths, spec: &BatchSpec) -> u64 {
    let files = |folder| {
        let mut entries = walk(folder).unwrap_or_default();
        entries.retain(|(_, about)| !about.is_dir());
        entries
    };
    match files(&paths.checkpoint) {
        none if none.is_empty() && !spec.recipe.names("checkpoint") => {
            digest(&paths.output, files(&paths.output), None)
        }
        entries => digest(&paths.checkpoint, entries, None),
    }
}

/// Changes with the content of the checkpoint or, for a task that keeps its state there, of the
/// output.
pub fn fingerprint(paths: &Paths) -> u64 {
    match walk(&paths.checkpoint).unwrap_or_default() {
        none if none.is_empty() => {
            digest(&paths.output, walk(&paths.output).unwrap_or_default(), Some(LARGEST_COMPARED))
        }
        entries => digest(&paths.checkpoint, entries, Some(LARGEST_COMPARED)),
    }
}

fn digest(folder: &Path, entries: Vec<Entry>, largest_read: Option<u64>) -> u64 {
    let mut digest = Sha256::new();
    for (path, about) in entries {
        digest.update(path.strip_prefix(folder).unwrap_or(&path).as_os_str().as_bytes());
        if about.is_file() && largest_read.is_some_and(|most| about.len() <= most) {
            digest.update(fs::read(path).unwrap_or_default());
        } else if !about.is_dir() {
            digest.update(format!("{} {} {}", about.len(), about.mtime(), about.mtime_nsec()));
        }
    }
    digest.finalize().iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
