//! One version of a file or folder that a task has used, and whether that is still there.

use super::digest;
use super::names::extension;
use crate::text::Text;
use nix::libc::O_NONBLOCK;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, Metadata};
use std::io::{self, Read as _};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};
use walkdir::{DirEntry, WalkDir};

/// A larger file is known by its size and time alone.
const LARGEST_HASHED: u64 = 16 << 20;
/// Some file systems count in seconds, so a file this young can change and keep its times.
const YOUNG_NANOSECONDS: u64 = 2_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Read {
    /// An absolute path, or for a result, one within the pool's results.
    pub path: Text,
    pub role: Role,
    pub form: Form,
    pub stamp: Stamp,
    /// A digest of the content, if that is small and was still the same when we came to it.
    pub digest: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// The task's own input.
    Input,
    /// A part of another task's result.
    Result,
    /// A script, module, program or file of settings.
    Code,
    Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Form {
    File,
    /// The names in a folder.
    Listing,
    /// The names, sizes and times of the files that the path's last part matches, as `*.jpg` does,
    /// down to this many levels. The stamp's size is a digest without their times.
    Sum(u32),
}

/// A file's size, and when its content and its inode last changed, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub u64, pub i64, pub i64);

#[derive(Clone, Debug, PartialEq)]
pub enum Comparison {
    Same,
    /// The content is the same under another stamp.
    Touched(Read),
    Changed(Read),
    /// Only the time has moved, and there is no digest to go by.
    Unsure(Read),
    Gone,
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        let time = |seconds: i64, rest| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Self(
            about.len(),
            time(about.mtime(), about.mtime_nsec()),
            time(about.ctime(), about.ctime_nsec()),
        )
    }

    /// Opening a file makes NFS ask the server, which `stat` does not.
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self::of(&open(path).ok()?.metadata().ok()?))
    }

    pub fn now() -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as i64)
    }

    /// Whether the size and the content's time are the same.
    pub fn is_like(self, other: Self) -> bool {
        (self.0, self.1) == (other.0, other.1)
    }
}

impl Read {
    /// Completes a version that had this `stamp` when the task came to it. It is at `place`.
    pub fn with_digest(mut self, place: &Path) -> Self {
        if let Form::Sum(levels) = self.form {
            let (sizes, times, newest) = sum(place, levels);
            return Self { stamp: Stamp(sizes, newest, 0), digest: Some(times), ..self };
        }
        let found = match self.form {
            Form::Listing => listing_digest(place, |_| true),
            _ if self.stamp.0 > LARGEST_HASHED => None,
            _ => content(place).ok().map(|bytes| digest(&bytes)),
        };
        self.digest = found.filter(|_| Stamp::at(place).is_some_and(|it| it.is_like(self.stamp)));
        // No file has this time, so the content is looked at again.
        if Stamp::now().abs_diff(self.stamp.2) < YOUNG_NANOSECONDS {
            self.stamp.2 = 0;
        }
        self
    }

    /// The bytes of a file that is small enough to have a digest.
    pub fn content(&self, place: &Path) -> Option<Vec<u8>> {
        self.digest.filter(|_| self.form == Form::File).and_then(|_| content(place).ok())
    }

    /// Whether two tasks, or two attempts, have used the same version.
    pub fn is_like(&self, other: &Self) -> bool {
        match self.digest.zip(other.digest) {
            Some((one, other)) => one == other,
            None => self.stamp.is_like(other.stamp),
        }
    }

    /// Compares this version with what is at `place` now.
    pub fn compare(&self, place: &Path) -> Comparison {
        let is_a_sum = matches!(self.form, Form::Sum(_));
        let Some(stamp) = Stamp::at(if is_a_sum { place.parent().unwrap_or(place) } else { place })
        else {
            return Comparison::Gone;
        };
        if !is_a_sum
            && (stamp == self.stamp || (self.digest.is_none() && stamp.is_like(self.stamp)))
        {
            return Comparison::Same;
        }
        let now = Self { stamp, ..self.clone() }.with_digest(place);
        match (self.digest, now.digest) {
            _ if now == *self => Comparison::Same,
            (Some(then), Some(digest)) if then == digest => Comparison::Touched(now),
            (Some(_), Some(_)) if !is_a_sum => Comparison::Changed(now),
            _ if now.stamp.0 != self.stamp.0 || self.form == Form::Listing => {
                Comparison::Changed(now)
            }
            _ => Comparison::Unsure(now),
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(O_NONBLOCK).open(path)
}

fn content(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(LARGEST_HASHED).read_to_end(&mut bytes).map(|_| bytes)
}

/// Editors, file managers and Python leave such entries, which no pattern matches.
fn is_clutter(name: &[u8]) -> bool {
    name.starts_with(b".") || name.ends_with(b"~") || name == b"__pycache__"
}

/// A digest of the names of those entries of a folder that `counts` accepts.
pub fn listing_digest(folder: &Path, counts: impl Fn(&Path) -> bool) -> Option<u64> {
    let entries = fs::read_dir(folder).ok()?.flatten().filter(|it| counts(&it.path()));
    let names = entries.map(|it| it.file_name().into_encoded_bytes()).filter(|it| !is_clutter(it));
    Some(names.fold(0, |sum, name| digest(&name).wrapping_add(sum)))
}

/// Digests of the matching files without their times and with them, and the newest time.
fn sum(pattern: &Path, levels: u32) -> (u64, u64, i64) {
    let (folder, ending) = (pattern.parent().unwrap_or(pattern), extension(pattern));
    let is_visible =
        |it: &DirEntry| it.depth() == 0 || !is_clutter(it.file_name().as_encoded_bytes());
    let all = WalkDir::new(folder).max_depth(levels as usize).into_iter().filter_entry(is_visible);
    let (mut sizes, mut times, mut newest) = (0_u64, 0_u64, 0);
    for entry in all.flatten().filter(|it| ending.is_empty() || extension(it.path()) == ending) {
        let Some(about) = fs::metadata(entry.path()).ok().filter(Metadata::is_file) else {
            continue;
        };
        let name = entry.path().strip_prefix(folder).unwrap_or(entry.path()).as_os_str();
        let Stamp(bytes, modified, _) = Stamp::of(&about);
        let own = digest(&[name.as_encoded_bytes(), &bytes.to_le_bytes()].concat());
        sizes = sizes.wrapping_add(own);
        times = times.wrapping_add((own | 1).wrapping_mul(modified.cast_unsigned()) ^ own);
        newest = newest.max(modified);
    }
    (sizes, times, newest)
}
