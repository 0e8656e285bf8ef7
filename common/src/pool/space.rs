//! Whether the pool's disk and quota have room. Only a write shows that a quota is used up.

use super::Pool;
use crate::files::Free;
use crate::{files, tree};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The size of the reserve: enough for a coordinator to start, and to record a `remove` or a
/// `cancel`.
const RESERVED_BYTES: usize = 2 << 20;
const RESERVED_FILES: usize = 8;

impl Pool {
    /// With fewer bytes than this to spare, the pool counts as full.
    pub const WORKING_SPACE: usize = 256 << 10;

    /// With fewer free files than this, the pool counts as full. Attempts that end free a few each,
    /// which must not hide that there were none.
    pub const WORKING_FILES: u64 = 16;

    /// What the file system says it has left, unless a trial shows that to be no limit. Lustre and ext4
    /// state a project's soft quota, and take writes beyond it for days.
    pub fn free(&self) -> Free {
        let stated = files::free(self.root());
        let lacks_bytes = |it: Free| it.bytes.is_some_and(|it| it < Self::WORKING_SPACE as u64);
        let lacks_files = |it: Free| it.files.is_some_and(|it| it < Self::WORKING_FILES);
        // If it states room after the trial, the shortage was real and has just ended.
        let again = || files::free(self.root());
        let takes_bytes = || {
            lacks_bytes(stated) && self.probe(Self::WORKING_SPACE).is_ok() && lacks_bytes(again())
        };
        let takes_files = || {
            lacks_files(stated)
                && self.probe_files(Self::WORKING_FILES).is_ok()
                && lacks_files(again())
        };
        Free {
            bytes: stated.bytes.filter(|_| !takes_bytes()),
            files: stated.files.filter(|_| !takes_files()),
        }
    }

    /// Makes and removes `count` folders, to learn whether the pool takes new files.
    pub fn probe_files(&self, count: u64) -> io::Result<()> {
        let trial = files::sibling(&self.work().join("trial"));
        let made = fs::create_dir_all(
            (1..count).fold(trial.clone(), |path, it| path.join(it.to_string())),
        );
        let _ = fs::remove_dir_all(trial);
        made
    }

    /// Writes and removes `bytes`, to learn whether the pool takes them. Returns the time of that
    /// by the file system's clock.
    pub fn probe(&self, bytes: usize) -> io::Result<SystemTime> {
        let path = files::sibling(&self.key_file());
        let written = write_noise(&path, bytes).and_then(|()| fs::metadata(&path)?.modified());
        let _ = fs::remove_file(&path);
        written
    }

    /// Whether the disk or the quota has too little left to work with.
    pub fn is_full(&self) -> bool {
        self.probe(Self::WORKING_SPACE).is_err_and(|error| files::means_full(&error))
    }

    fn reserve(&self) -> PathBuf {
        self.private().join("reserve")
    }

    /// Sets the reserve aside, unless that has been done. False if the pool would then be full.
    pub fn keep_reserve(&self) -> bool {
        if self.reserve().join("bytes").exists() {
            return true;
        }
        // Trying would take the last bytes from whoever is writing.
        let needed = (RESERVED_BYTES + Self::WORKING_SPACE) as u64;
        if self.free().bytes.is_some_and(|free| free < needed) {
            return false;
        }
        let reserve = self.reserve();
        let made = tree::remove(&reserve).and_then(|()| {
            fs::create_dir(&reserve)?;
            (1..RESERVED_FILES).try_for_each(|it| fs::write(reserve.join(it.to_string()), ""))?;
            write_noise(&reserve.join("bytes"), RESERVED_BYTES)?;
            self.probe(Self::WORKING_SPACE)
        });
        made.inspect_err(|_| self.spend_reserve()).err().is_none_or(|it| !files::means_full(&it))
    }

    pub fn spend_reserve(&self) {
        let _ = tree::remove(&self.reserve());
    }
}

/// Writes random bytes, as zeros would cost nothing on a file system that compresses.
fn write_noise(path: &Path, bytes: usize) -> io::Result<()> {
    let mut noise = vec![0; bytes];
    fastrand::fill(&mut noise);
    files::write_new(path, &noise)
}
