//! What the pool knows of an output folder's content.

use crate::ids::TaskId;
use crate::text::Text;
use crate::tree::Entry;
use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

/// The most bytes of JSON that are returned with a report.
pub const LARGEST_RESULT: u64 = 1 << 20;

/// How much a folder holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

    /// How much a file or a folder holds, or `None` if it is not there.
    pub fn at(path: &Path) -> Option<Self> {
        let about = fs::metadata(path).ok()?;
        Some(Self::of(&if about.is_dir() {
            crate::tree::list(path).ok()?
        } else {
            vec![(path.to_owned(), about)]
        }))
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
        let json: serde_json::Value = parse_json(text.trim_start_matches('\u{feff}').as_bytes())
            .map_err(|error| format!("is not valid JSON: {error}"))?;
        Ok(json.to_string())
    };
    Some(read().map_err(|cause| format!("{} {cause}", name.display())))
}

/// Parses JSON in which numbers may be `NaN` or infinite, as Python and C write them. Those become
/// text, which valid JSON can hold.
pub fn parse_json(text: &[u8]) -> serde_json::Result<serde_json::Value> {
    static STRING_OR_SUCH_A_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|([-+]?\b(?i:nan|infinity|inf)\b)"#)
            .expect("it is valid")
    });
    let quoted = |found: &Captures| match found.get(1) {
        Some(number) => [b"\"", number.as_bytes(), b"\""].concat(),
        None => found[0].to_vec(),
    };
    serde_json::from_slice(text)
        .or_else(|_| serde_json::from_slice(&STRING_OR_SUCH_A_NUMBER.replace_all(text, quoted)))
}

/// `json`, with each path into the folders of one of the task's attempts now leading to where that
/// folder has gone. `output` and `checkpoint` are those places within the pool.
pub fn with_final_paths<'a>(
    json: &'a [u8],
    task: TaskId,
    output: &str,
    checkpoint: &str,
) -> Cow<'a, [u8]> {
    // Some libraries write a backslash before each slash.
    static FOLDER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\bwork\\?/(\d+\.\d+)\.\d+\.(out|checkpoint)\b").expect("it is valid")
    });
    let own = format!("{}.{}", task.batch.0, task.number);
    FOLDER.replace_all(json, |found: &Captures| match &found[2] {
        _ if found[1] != *own.as_bytes() => found[0].to_vec(),
        b"out" => output.into(),
        _ => checkpoint.into(),
    })
}
