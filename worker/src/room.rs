//! Whether the pool had room for what a task wrote.
//!
//! A script that ignores write errors exits 0 with its output cut short. Only a write shows that a
//! quota is used up, so a worker tries a small one, at most once a second while there is room.

use scavenge_common::files;
use scavenge_common::pool::Pool;
use scavenge_common::time::{Timestamp, seconds};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// When such a write last succeeded; zero if the last one failed.
static HAD_ROOM: AtomicU64 = AtomicU64::new(0);

/// `output` is `None` for a task that left none.
pub fn may_be_cut_short(pool: &Pool, output: Option<&Path>) -> bool {
    let (now, last) = (Timestamp::now(), HAD_ROOM.load(Relaxed));
    let has_blocks = |output| files::free_bytes(output).is_some_and(|free| free > 0);
    // Of silent tasks that end together, one tries for all, unless the last try failed.
    let is_first = || HAD_ROOM.compare_exchange(last, now.0, Relaxed, Relaxed).is_ok();
    let is_due = is_stale(last, now) && (last == 0 || output.is_some() || is_first());
    if !is_due && output.is_none_or(has_blocks) {
        return false;
    }
    let is_full = pool.lacks_room_for(8 << 10);
    HAD_ROOM.store(if is_full { 0 } else { Timestamp::now().0 }, Relaxed);
    is_full
}

pub fn was_seen_lately() -> bool {
    !is_stale(HAD_ROOM.load(Relaxed), Timestamp::now())
}

fn is_stale(had_room: u64, now: Timestamp) -> bool {
    now.since(Timestamp(had_room)) > seconds(1)
}
