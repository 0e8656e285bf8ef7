//! Whether the pool had room for all that an attempt wrote.
//!
//! A script that ignores write errors exits 0 with its output cut short. So a worker looks at the
//! pool's free room while its attempts run, and suspects those whose files change during a shortage.

use crate::lack::{self, Lack};
use crate::machine::{Exit, Status};
use parking_lot::Mutex;
use scavenge_common::output::Doubt;
use scavenge_common::pool::Pool;
use scavenge_common::time::seconds;
use scavenge_common::tree::Entry;
use scavenge_common::{files, tree};
use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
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
    /// A file that could not be made leaves no trace.
    refuses_files: bool,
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
        *self.seen.lock()
    }

    /// It makes a trial write unless the last is younger than `trial_lasts`.
    fn look(&self, trial_lasts: Duration) -> Seen {
        let _looking = self.looking.lock();
        let (mut seen, now) = (self.seen(), Instant::now());
        let shortage = |is_of_quota, lack| {
            let refuses_files = lack == Some(Lack::Files) || lack::refuses_files(&self.pool.work());
            Some(Shortage { last_seen: now, is_of_quota, refuses_files })
        };
        if let lack @ Some(_) = Lack::at(self.pool.root()) {
            seen.shortage = shortage(false, lack);
        } else if !seen.has_trial_within(trial_lasts) {
            match self.pool.probe(TRIAL_BYTES) {
                Ok(time) => seen.trial = Some((now, time)),
                Err(error) if files::means_full(&error) => seen.shortage = shortage(true, None),
                Err(_) => {}
            }
        }
        seen.looked = Some(now);
        *self.seen.lock() = seen;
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
    pub async fn watch(self: &Arc<Self>, output: PathBuf, checkpoint: PathBuf) -> Watch {
        let (mut seen, room) = (self.seen(), self.clone());
        if !seen.has_trial_within(TRIAL_LASTS * 2) {
            seen = spawn_blocking(move || room.look(TRIAL_LASTS)).await.unwrap_or(seen);
        }
        Watch {
            room: self.clone(),
            output,
            checkpoint,
            doubts: Vec::new(),
            started: Instant::now(),
            previous: seen,
            with_room: if seen.is_short() { Seen::default() } else { seen },
            has_met_a_shortage: false,
            has_written_in_one: false,
        }
    }
}

/// One attempt's share in the looks.
#[derive(Clone)]
pub struct Watch {
    room: Arc<Room>,
    output: PathBuf,
    checkpoint: PathBuf,
    doubts: Vec<Doubt>,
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

    /// Blames the disk if lack of room explains how the command has ended, or casts doubt on its
    /// success.
    pub async fn judge(mut self, exit: &mut Exit, has_failed: bool) {
        let (seen, lack) = (self.room.seen(), exit.remains.lack);
        let is_brief = self.started.elapsed() < TRIAL_LASTS;
        exit.remains.was_brief = is_brief;
        let was_quiet = !self.has_met_a_shortage && seen.shortage_since(&self.previous).is_none();
        let complains = COMPLAINTS.iter().any(|it| exit.last_words.contains(it));
        let has_hint = lack.is_some() || has_failed || complains;
        if was_quiet && is_brief && seen.has_trial_within(TRIAL_LASTS) && !has_hint {
            return;
        }
        let judge = move || {
            let mut could_not_create = self.take_in(seen);
            if let Some(lack) = lack {
                let (last_seen, refuses_files) = (Instant::now(), lack == Lack::Files);
                let shortage = Some(Shortage { last_seen, is_of_quota: false, refuses_files });
                self.room.seen.lock().shortage = shortage;
                could_not_create |= self.take_in(Seen { shortage, ..seen });
            }
            let trial_lasts = if is_brief && !complains { TRIAL_LASTS } else { Duration::ZERO };
            could_not_create |= self.take_in(self.room.look(trial_lasts));
            let is_blamed = self.has_written_in_one
                || could_not_create
                || (self.has_met_a_shortage && complains)
                || (has_failed && self.room.pool.is_full());
            (is_blamed, self.doubts)
        };
        let (is_blamed, doubts) = spawn_blocking(judge).await.unwrap_or_default();
        if is_blamed {
            exit.status = Status::DiskFull;
        }
        // One that has died of the error has not gone on beyond it.
        if !(has_failed && complains) {
            exit.remains.doubts = doubts;
        }
    }

    /// Whether files may have been refused since the previous look.
    fn take_in(&mut self, seen: Seen) -> bool {
        let shortage = seen.shortage_since(&self.previous);
        if let Some(shortage) = shortage {
            let ruled_out = self.with_room.rules_out_until(shortage);
            let since = ruled_out.unwrap_or(UNIX_EPOCH);
            let [output, checkpoint] =
                [&self.output, &self.checkpoint].map(|it| changed(it, since));
            self.has_met_a_shortage = true;
            self.has_written_in_one |= !output.is_empty() || !checkpoint.is_empty();
            // What it has inherited keeps its time, even in a copy.
            let own_since =
                ruled_out.unwrap_or(SystemTime::now() - self.started.elapsed() - seconds(1));
            let own = output.iter().filter(|(_, it)| it.modified().is_ok_and(|it| it >= own_since));
            let doubts = own.filter_map(|entry| Doubt::of(&self.output, entry));
            Doubt::merge(&mut self.doubts, doubts);
        }
        self.previous = seen;
        if !seen.is_short() {
            self.with_room = seen;
        }
        shortage.is_some_and(|it| it.refuses_files)
    }
}

/// Oldest first. A write that fails changes its file's times too.
fn changed(folder: &Path, since: SystemTime) -> Vec<Entry> {
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = (since.as_secs() as i64, i64::from(since.subsec_nanos()));
    let time = |(_, about): &Entry| (about.ctime(), about.ctime_nsec());
    let mut entries = tree::list(folder).unwrap_or_default();
    entries.retain(|entry| time(entry) >= since);
    entries.sort_by_key(time);
    entries
}
