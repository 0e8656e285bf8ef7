//! Telling whether a task has saved, and whether it has got any further.

use super::Paths;
use scavenge_common::spec::BatchSpec;
use scavenge_common::template::has_placeholder;
use scavenge_common::tree::{Entry, list, walk};
use sha2::{Digest, Sha256};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Larger files count as changed when their size or time has.
const LARGEST_COMPARED: u64 = 4 << 20;

/// A digest that changes with any save.
pub fn stamp(paths: &Paths, spec: &BatchSpec) -> u64 {
    let files = |folder| {
        let mut entries = list(folder).unwrap_or_default();
        entries.retain(|(_, about)| !about.is_dir());
        entries
    };
    match files(&paths.checkpoint) {
        none if none.is_empty() && may_save_in_output(spec) => {
            digest(&paths.output, files(&paths.output), None)
        }
        entries => digest(&paths.checkpoint, entries, None),
    }
}

/// Whether the task's folders hold no save.
pub fn is_empty(paths: &Paths, spec: &BatchSpec) -> bool {
    let is_bare = |folder| list(folder).unwrap_or_default().iter().all(|(_, about)| about.is_dir());
    is_bare(&paths.checkpoint) && (!may_save_in_output(spec) || is_bare(&paths.output))
}

/// A digest that changes with the content of the checkpoint or, while that is empty, of the output
/// if it counts.
pub fn fingerprint(paths: &Paths, output_counts: bool) -> u64 {
    match walk(&paths.checkpoint).unwrap_or_default() {
        none if none.is_empty() && output_counts => {
            digest(&paths.output, walk(&paths.output).unwrap_or_default(), Some(LARGEST_COMPARED))
        }
        entries => digest(&paths.checkpoint, entries, Some(LARGEST_COMPARED)),
    }
}

/// Whether the task may save in its output folder. If its command names `{checkpoint}`, what it
/// writes to the output is a log and no save.
pub fn may_save_in_output(spec: &BatchSpec) -> bool {
    !has_placeholder(&spec.recipe, "checkpoint")
}

/// Whether a file or folder in here is named as programs name their saves.
pub fn seems_to_hold_one(folder: &Path) -> bool {
    const SAVES: &[&str] = &[
        "checkpoint",
        "checkpoints",
        "ckpt",
        "chk",
        "chkpt",
        "cpt",
        "resume",
        "restart",
        "state",
        "last",
        "latest",
    ];
    const MODELS: &[&str] = &["model", "weights", "epoch", "step", "iter", "best"];
    const FORMATS: &[&str] = &["pt", "pth", "keras", "safetensors", "pkl", "mat", "h"];
    list(folder).unwrap_or_default().iter().any(|(path, _)| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let has = |words: &[&str]| {
            name.split(|it: char| !it.is_alphabetic()).any(|it| words.contains(&it))
        };
        has(SAVES) || (has(MODELS) && has(FORMATS))
    })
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
