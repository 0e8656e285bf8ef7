//! What the pool knows of an output folder's content.

use crate::tree::Entry;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;

/// The most bytes of JSON that are returned with a report.
pub const LARGEST_RESULT: u64 = 1 << 20;

/// How much a folder holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// With links.
    pub files: u64,
    pub bytes: u64,
}

impl Extent {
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

    /// Users may add to their results.
    pub fn falls_short_of(self, published: Self) -> bool {
        self.files < published.files || self.bytes < published.bytes
    }
}

/// The text of the folder's `result.json`, if it has one, or why that cannot be returned.
pub fn read_result(folder: &Path) -> Option<Result<String, String>> {
    let path = folder.join("result.json");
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
    Some(read().map_err(|cause| format!("result.json {cause}")))
}
