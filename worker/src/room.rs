//! Whether the pool had room for all that an attempt wrote.
//!
//! A script that ignores write errors exits 0 with its output cut short. So a worker looks at the
//! pool's free room while its attempts run, and suspects those whose files change during a shortage.

use crate::machine::Exit;
use scavenge_common::pool::Pool;
use scavenge_common::time::seconds;
use scavenge_common::{files, tree};
use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use tokio::task::spawn_blocking;

/// The pause between looks grows with the attempt's age, between these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = seconds(5);
/// Short attempts share one trial write for this long.
const TRIAL_LASTS: Duration = seconds(1);
const TRIAL_BYTES: usize = 8 << 10;
/// What programs print, in the words of the C library.
const COMPLAINTS: [&str; 2] = ["No space left on device", "Disk quota exceeded"];

/// What a worker has seen of the pool's room.
pub struct Room {
    pool: Pool,
    seen: Mutex<Seen>,
    /// Held during a look, which may hang.
    looking: Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    looked: Option<Instant>,
    /// The last trial write that succeeded, and its time by the file system's clock.
    trial: Option<(Instant, SystemTime)>,
    shortage: Option<Shortage>,
}

#[derive(Clone, Copy)]
struct Shortage {
    last_seen: Instant,
    /// Only a trial write shows that a quota is used up.
    is_of_quota: bool,
}

impl Seen {
    fn shortage_since(&self, earlier: &Self) -> Option<Shortage> {
        self.shortage.filter(|shortage| Some(shortage.last_seen) >= earlier.looked)
    }

    fn is_short(&self) -> bool {
        self.shortage_since(self).is_some()
    }

    fn has_trial_within(&self, age: Duration) -> bool {
        !self.is_short() && self.trial.is_some_and(|(time, _)| time.elapsed() < age)
    }

    /// Until when this rules out such a shortage, by the file system's clock.
    fn rules_out_until(&self, shortage: Shortage) -> Option<SystemTime> {
        let (tried, time) = self.trial?;
        let later = if shortage.is_of_quota { Duration::ZERO } else { self.looked? - tried };
        // Lustre's times are whole seconds, and those of others a clock tick behind.
        let is_coarse = time.duration_since(UNIX_EPOCH).ok()?.subsec_nanos() == 0;
        Some(time + later - if is_coarse { seconds(1) } else { Duration::from_millis(20) })
    }
}

impl Room {
    pub fn of(pool: Pool) -> Arc<Self> {
        Arc::new(Self { pool, seen: Mutex::default(), looking: Mutex::default() })
    }

    fn seen(&self) -> Seen {
        *lock(&self.seen)
    }

    /// It makes a trial write unless the last is younger than `trial_lasts`.
    fn look(&self, trial_lasts: Duration) -> Seen {
        let _looking = lock(&self.looking);
        let (mut seen, now) = (self.seen(), Instant::now());
        if is_short(self.pool.root()) {
            seen.shortage = Some(Shortage { last_seen: now, is_of_quota: false });
        } else if !seen.has_trial_within(trial_lasts) {
            match self.pool.probe(TRIAL_BYTES) {
                Ok(time) => seen.trial = Some((now, time)),
                Err(error) if files::means_full(&error) => {
                    seen.shortage = Some(Shortage { last_seen: now, is_of_quota: true });
                }
                Err(_) => {}
            }
        }
        seen.looked = Some(now);
        *lock(&self.seen) = seen;
        seen
    }

    /// For a brief attempt whose verdict has settled, which takes longer than this trial lasts. Any
    /// other shortage would have shown as it ended.
    pub fn has_just_used_up_the_quota(&self) -> bool {
        let trial_lasts = Duration::from_millis(100);
        let is_used_up = |seen: Seen| seen.shortage_since(&seen).is_some_and(|it| it.is_of_quota);
        !self.seen().has_trial_within(trial_lasts) && is_used_up(self.look(trial_lasts))
    }

    /// Deleting an output would end a shortage, so every worker must have had its look first.
    pub fn let_all_see_a_shortage(&self) {
        if self.seen().is_short() {
            std::thread::sleep(LONGEST_PAUSE + seconds(1));
            self.look(Duration::ZERO);
        }
    }

    /// For an attempt that is about to write to these folders.
    pub async fn watch(self: &Arc<Self>, folders: [PathBuf; 2]) -> Watch {
        let (mut seen, room) = (self.seen(), self.clone());
        if !seen.has_trial_within(TRIAL_LASTS * 2) {
            seen = spawn_blocking(move || room.look(TRIAL_LASTS)).await.unwrap_or(seen);
        }
        Watch {
            room: self.clone(),
            folders,
            started: Instant::now(),
            previous: seen,
            with_room: if seen.is_short() { Seen::default() } else { seen },
            has_met_a_shortage: false,
            has_written_in_one: false,
        }
    }

    fn can_create(&self) -> bool {
        let folder = files::sibling(&self.pool.work().join("trial"));
        !fs::create_dir(&folder)
            .and_then(|()| fs::remove_dir(&folder))
            .is_err_and(|it| files::means_full(&it))
    }
}

/// Whether the file system that holds `folder` says so, which takes one call.
pub fn is_short(folder: &Path) -> bool {
    files::is_nearly_full(folder, Pool::WORKING_ROOM as u64)
}

/// One attempt's share in the looks.
#[derive(Clone)]
pub struct Watch {
    room: Arc<Room>,
    folders: [PathBuf; 2],
    started: Instant,
    previous: Seen,
    /// The last look that found room.
    with_room: Seen,
    has_met_a_shortage: bool,
    has_written_in_one: bool,
}

impl Watch {
    /// Safe to cancel.
    pub async fn keep_looking(&mut self) -> Infallible {
        loop {
            let pause = (self.started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
            let mut next = self.clone();
            let look = move || {
                let recent = Some(next.room.seen())
                    .filter(|it| it.looked.is_some_and(|it| it.elapsed() < SHORTEST_PAUSE / 2));
                next.take_in(recent.unwrap_or_else(|| next.room.look(TRIAL_LASTS * 2)));
                next
            };
            if let Ok(next) = spawn_blocking(look).await {
                *self = next;
            }
        }
    }

    pub fn is_brief(&self) -> bool {
        self.started.elapsed() < TRIAL_LASTS
    }

    /// Whether lack of room explains how its command has ended, or casts doubt on its success.
    pub async fn blames_the_disk(mut self, exit: &Exit, has_failed: bool) -> bool {
        let (seen, is_brief) = (self.room.seen(), exit.remains.was_brief);
        let was_quiet = !self.has_met_a_shortage && seen.shortage_since(&self.previous).is_none();
        // A file that could not be made leaves no other trace.
        let complains = COMPLAINTS.iter().any(|it| exit.last_words.contains(it));
        let saw_shortage = exit.remains.saw_shortage;
        if was_quiet
            && is_brief
            && seen.has_trial_within(TRIAL_LASTS)
            && !saw_shortage
            && !has_failed
            && !complains
        {
            return false;
        }
        let judge = move || {
            if saw_shortage {
                let shortage = Shortage { last_seen: Instant::now(), is_of_quota: false };
                lock(&self.room.seen).shortage = Some(shortage);
                self.take_in(self.room.seen());
            }
            let seen =
                self.room.look(if is_brief && !complains { TRIAL_LASTS } else { Duration::ZERO });
            self.take_in(seen);
            self.has_written_in_one
                || (self.has_met_a_shortage && complains)
                || (seen.is_short() && !self.room.can_create())
                || (has_failed && self.room.pool.is_full())
        };
        spawn_blocking(judge).await.unwrap_or(false)
    }

    fn take_in(&mut self, seen: Seen) {
        if let Some(shortage) = seen.shortage_since(&self.previous) {
            let since = self.with_room.rules_out_until(shortage).unwrap_or(UNIX_EPOCH);
            self.has_met_a_shortage = true;
            self.has_written_in_one |= self.folders.iter().any(|it| has_changed(it, since));
        }
        self.previous = seen;
        if !seen.is_short() {
            self.with_room = seen;
        }
    }
}

/// A write that fails changes its file's times too.
fn has_changed(folder: &Path, since: SystemTime) -> bool {
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = (since.as_secs() as i64, i64::from(since.subsec_nanos()));
    let entries = tree::list(folder).unwrap_or_default();
    entries.iter().any(|(_, about)| (about.ctime(), about.ctime_nsec()) >= since)
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
