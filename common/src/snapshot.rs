//! What a snapshot holds beside its project's files, and the files that tasks have added to it.

use crate::text::Text;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// The folder, at a snapshot's root, that holds our own files. Tasks have it on `PYTHONPATH`.
pub const OWN_FOLDER: &str = ".scavenge";
/// The file there that lists the frozen files by their original paths, each closed with a NUL.
pub const LIST: &str = "frozen";

/// Whether `path` is Python's cache of compiled files, which must be neither frozen nor shared
/// with the original.
pub fn is_cache(path: &Path) -> bool {
    path.ends_with("__pycache__")
}

/// The files that tasks have written into the snapshot at `root`. Frozen files are read-only, and
/// before format 7 nothing else tells them apart.
pub fn added_files(root: &Path) -> impl Iterator<Item = PathBuf> {
    let list = fs::read(root.join(OWN_FOLDER).join(LIST)).ok();
    let within = |path: &[u8]| root.join(Text::from(path.get(1..).unwrap_or_default()).path());
    let frozen = list.map(|it| BTreeSet::from_iter(it.split(|byte| *byte == 0).map(within)));
    let is_added = move |it: &DirEntry| {
        frozen.as_ref().is_some_and(|frozen| !frozen.contains(it.path()))
            || it.metadata().is_ok_and(|it| !it.permissions().readonly())
    };
    let is_ours =
        |it: &DirEntry| is_cache(it.path()) || (it.depth() == 1 && it.file_name() == OWN_FOLDER);
    let entries =
        WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(move |it| !is_ours(it));
    entries
        .flatten()
        .filter(|it| it.file_type().is_file())
        .filter(is_added)
        .map(DirEntry::into_path)
}
