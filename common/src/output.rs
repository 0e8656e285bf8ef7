//! What the pool knows of an output folder's content.

use crate::text::Text;
use crate::tree::Entry;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// The most bytes of JSON that are returned with a report.
pub const LARGEST_RESULT: u64 = 1 << 20;

/// How much a folder holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FolderSize {
    /// The number of files, links included.
    pub files: u64,
    pub bytes: u64,
}

impl FolderSize {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut extent = Self::default();
        for (path, about) in entries {
            // NFS gives such a name to a deleted file, until it is closed.
            let is_leaving =
                path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b".nfs"));
            if !about.is_dir() && !is_leaving {
                extent.files += 1;
                extent.bytes += if about.is_file() { about.len() } else { 0 };
            }
        }
        extent
    }

    /// Whether the folder holds less than was `published`. More is fine, as users may add to their
    /// results.
    pub fn falls_short_of(self, published: Self) -> bool {
        self.files < published.files || self.bytes < published.bytes
    }
}

/// An output file that an attempt wrote to during a disk shortage, as that attempt left it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuspectFile {
    path: Text,
    bytes: u64,
    modified: Duration,
}

impl SuspectFile {
    const MOST_KEPT: usize = 100;

    pub fn of(output: &Path, (path, about): &Entry) -> Option<Self> {
        let path = path.strip_prefix(output).ok()?.into();
        let modified = about.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        about.is_file().then_some(Self { path, bytes: about.len(), modified })
    }

    /// Adds `later` to `known`, keeping only the latest entries, and one for each file.
    pub fn merge(known: &mut Vec<Self>, later: impl IntoIterator<Item = Self>) {
        for suspect in later {
            known.retain(|it| it.path != suspect.path);
            known.push(suspect);
            known.drain(..known.len().saturating_sub(Self::MOST_KEPT));
        }
    }

    /// The file's path in the output, unless it has been written again or deleted.
    pub fn if_unchanged_in(&self, output: &Path) -> Option<&Text> {
        let path = output.join(self.path.path());
        let about = fs::symlink_metadata(&path).ok()?;
        (Self::of(output, &(path, about))? == *self).then_some(&self.path)
    }
}

/// `bytes` in KiB, rounded up, which is how the pool stores the size of an output.
pub fn kibibytes(bytes: u64) -> u32 {
    bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
}

/// The text of the folder's `result.json`, if it has one, or why that cannot be returned.
pub fn read_result(folder: &Path) -> Option<Result<String, String>> {
    read_json(folder, "result.json".as_ref())
}

/// As [`read_result`], for a file of any name.
pub fn read_json(folder: &Path, name: &Path) -> Option<Result<String, String>> {
    let path = folder.join(name);
    let about = fs::metadata(&path).ok()?;
    let read = || {
        if !about.is_file() || about.len() > LARGEST_RESULT {
            return Err("is not a file of at most 1 MiB".to_owned());
        }
        let text = fs::read_to_string(&path).map_err(|error| format!("cannot be read: {error}"))?;
        let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("is not valid JSON: {error}"))?;
        Ok(json.to_string())
    };
    Some(read().map_err(|cause| format!("{} {cause}", name.display())))
}
