//! What the pool is short of at the moment that a command ends.

use scavenge_common::files::{self, Free};
use scavenge_common::pool::Pool;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

/// Attempts that end free a few each, which must not hide that there were none.
const WORKING_FILES: u64 = 16;
/// Faster than a file system is ever filled.
const BYTES_A_SECOND: u64 = 1 << 30;
const FILES_A_SECOND: u64 = 50_000;
const MOST_SECONDS_UNSEEN: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lack {
    Bytes,
    Files,
}

impl Lack {
    /// As the file system states it, which may know nothing of a quota.
    pub fn at(folder: &Path) -> Option<Self> {
        Self::of(files::free(folder))
    }

    fn of(free: Free) -> Option<Self> {
        if free.files.is_some_and(|free| free < WORKING_FILES) {
            return Some(Self::Files);
        }
        free.bytes.is_some_and(|free| free < Pool::WORKING_ROOM as u64).then_some(Self::Bytes)
    }
}

/// Spares quick tasks a call to the file server each, while it has plenty of room.
#[derive(Default)]
pub struct Lookout {
    has_room_until: Option<Instant>,
    /// The last command left its output empty, though there was room.
    was_silent: bool,
}

impl Lookout {
    pub fn lack_after(&mut self, folder: &Path, is_silent: bool) -> Option<Lack> {
        // A quota of files leaves no other sign than silence after a command that wrote.
        let is_refused = !self.was_silent && is_silent && refuses_files(folder);
        self.was_silent = is_silent && !is_refused;
        if is_refused { Some(Lack::Files) } else { self.lack_at(folder) }
    }

    fn lack_at(&mut self, folder: &Path) -> Option<Lack> {
        let now = Instant::now();
        if self.has_room_until.is_some_and(|time| now < time) {
            return None;
        }
        let free = files::free(folder);
        let lasts =
            [free.bytes.map(|it| it / BYTES_A_SECOND), free.files.map(|it| it / FILES_A_SECOND)];
        let lasts = lasts.into_iter().flatten().fold(MOST_SECONDS_UNSEEN, u64::min);
        self.has_room_until = Some(now + Duration::from_secs(lasts));
        Lack::of(free)
    }
}

/// It tries several, as other attempts may just have freed one or two.
pub fn refuses_files(folder: &Path) -> bool {
    let trial = files::sibling(&folder.join("trial"));
    let made = fs::create_dir_all(trial.join("2/3/4"));
    let _ = fs::remove_dir_all(trial);
    made.is_err_and(|error| files::means_full(&error))
}
