//! What the pool is short of at the moment that a command ends.

use parking_lot::Mutex;
use scavenge_common::files::{self, Free};
use scavenge_common::pool::Pool;

use std::time::{Duration, Instant};

/// Rates that are faster than a file system is ever filled.
const BYTES_A_SECOND: u64 = 1 << 30;
const FILES_A_SECOND: u64 = 50_000;
const MOST_SECONDS_UNSEEN: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskShortage {
    Bytes,
    Files,
}

impl DiskShortage {
    /// The shortage that the file system states, though it may know nothing of a quota.
    pub fn at(pool: &Pool) -> Option<Self> {
        Self::of(pool.free())
    }

    fn of(free: Free) -> Option<Self> {
        if free.files.is_some_and(|free| free < Pool::WORKING_FILES) {
            return Some(Self::Files);
        }
        free.bytes.is_some_and(|free| free < Pool::WORKING_SPACE as u64).then_some(Self::Bytes)
    }
}

/// Spares quick tasks a call to the file server each, while it has plenty of space.
#[derive(Default)]
pub struct FreeSpace {
    plenty_until: Mutex<Option<Instant>>,
}

impl FreeSpace {
    pub fn is_plenty(&self) -> bool {
        self.plenty_until.lock().is_some_and(|time| Instant::now() < time)
    }

    pub fn shortage(&self, pool: &Pool) -> Option<DiskShortage> {
        if self.is_plenty() {
            return None;
        }
        let (now, free) = (Instant::now(), pool.free());
        let lasts =
            [free.bytes.map(|it| it / BYTES_A_SECOND), free.files.map(|it| it / FILES_A_SECOND)];
        let lasts = lasts.into_iter().flatten().fold(MOST_SECONDS_UNSEEN, u64::min);
        *self.plenty_until.lock() = Some(now + Duration::from_secs(lasts));
        DiskShortage::of(free)
    }
}

/// Whether the pool has no room for new files. It tries several, as other attempts may just have
/// freed one or two.
pub fn refuses_files(pool: &Pool) -> bool {
    pool.probe_files(4).is_err_and(|error| files::means_full(&error))
}
