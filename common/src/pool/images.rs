//! The room that images of processes take. They are ours, and give way to what tasks make.

use super::Pool;
use crate::time::seconds;
use crate::{files, fresh, tree};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A quota that was met may have been raised or freed after this time.
const LIMIT_LASTS: Duration = seconds(6 * 3600);
/// With room for this many more images like it, one needs no count of the others.
const PLENTY: u64 = 10_000;

/// The whole images in a task's folder, the oldest first, each with its number.
pub fn list(folder: &Path) -> Vec<(u32, PathBuf)> {
    let names = fresh::names(folder).unwrap_or_default().into_iter();
    let mut all = Vec::from_iter(
        names.filter_map(|it| Some((it.strip_suffix(".image")?.parse().ok()?, folder.join(it)))),
    );
    all.sort();
    all
}

impl Pool {
    fn folders_of_images(&self) -> impl Iterator<Item = PathBuf> {
        let names = fresh::names(&self.work()).unwrap_or_default().into_iter();
        names.filter(|it| it.ends_with(".images")).map(|it| self.work().join(it))
    }

    /// Every task's images with their sizes, in the order in which they are given up: those that have
    /// a newer one, and then the largest.
    fn all_images(&self) -> Vec<(PathBuf, u64)> {
        let mut all = Vec::new();
        for folder in self.folders_of_images() {
            for (age, (_, path)) in list(&folder).into_iter().rev().enumerate() {
                all.extend(path.metadata().ok().map(|it| (age, it.len(), path)));
            }
        }
        all.sort();
        all.into_iter().rev().map(|(_, size, path)| (path, size)).collect()
    }

    fn limit_file(&self) -> PathBuf {
        self.private().join("room-for-images")
    }

    /// Whether the images, with those that are being written, leave as much free as they take, and stay
    /// below what they took when the pool was last full. A quota may show in no other way. `bytes` is the
    /// size of the caller's own.
    pub fn has_room_for_images(&self, bytes: u64) -> bool {
        let is_recent = |it: fs::Metadata| {
            it.modified().is_ok_and(|it| it.elapsed().unwrap_or_default() < LIMIT_LASTS)
        };
        let limit = fresh::read(&self.limit_file())
            .ok()
            .filter(|_| self.limit_file().metadata().is_ok_and(is_recent));
        let limit = limit.map(|it| String::from_utf8_lossy(&it).parse().unwrap_or(0));
        let free = self.free().bytes.unwrap_or(u64::MAX);
        if limit.is_none() && free / PLENTY > bytes {
            return true;
        }
        let all = Vec::from_iter(
            self.folders_of_images().flat_map(|it| tree::list(&it).unwrap_or_default()),
        );
        let taken: u64 = all.iter().map(|it| it.1.len()).sum();
        let to_come: u64 =
            all.iter().filter(|it| files::is_a_sibling(&it.0)).map(|it| it.1.len()).sum();
        taken <= free.saturating_sub(to_come).min(limit.unwrap_or(u64::MAX))
    }

    /// Deletes half of the images of a pool that is full, and keeps them to that for a while.
    /// `unfinished` is the size of one that did not fit.
    pub fn give_up_images(&self, unfinished: u64) {
        let all = self.all_images();
        let mut taken = all.iter().map(|it| it.1).sum::<u64>();
        let limit = (taken + unfinished) / 2;
        for (path, size) in all {
            if taken > limit && fs::remove_file(path).is_ok() {
                taken -= size;
            }
        }
        if limit > 0 {
            let _ = files::write_whole(&self.limit_file(), limit.to_string().as_bytes());
        }
    }
}
