//! Whether the pool had room for all that an attempt wrote.
//!
//! A script that ignores write errors exits 0 with its output cut short. So a worker looks at the
//! pool's free room while its attempts run, and suspects those whose files change during a
//! shortage.

use super::Paths;
use super::shortage::{DiskShortage, FreeSpace, refuses_files};
use crate::machine::{Exit, Status};
use parking_lot::Mutex;
use scavenge_common::output::SuspectFile;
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
/// What programs print on a full disk, in the words of the C library.
const COMPLAINTS: [&str; 2] = ["No space left on device", "Disk quota exceeded"];

/// What a worker has seen of the pool's room.
pub struct Space {
    pool: Pool,
    seen: Mutex<Seen>,
    /// A lock that is held during a look, which may hang.
    looking: Mutex<()>,
    free: FreeSpace,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    looked: Option<Instant>,
    /// The last trial write that succeeded, and its time by the file system's clock.
    trial: Option<(Instant, SystemTime)>,
    shortage: Option<Sighting>,
}

/// A shortage, as the worker last saw it.
#[derive(Clone, Copy)]
struct Sighting {
    last_seen: Instant,
    /// Whether it is a quota that is used up, which only a trial write shows.
    is_of_quota: bool,
    /// Whether new files were refused. A file that could not be made leaves no trace.
    refuses_files: bool,
}

impl Seen {
    fn shortage_since(&self, earlier: &Self) -> Option<Sighting> {
        self.shortage.filter(|shortage| Some(shortage.last_seen) >= earlier.looked)
    }

    fn is_short(&self) -> bool {
        self.shortage_since(self).is_some()
    }

    fn has_trial_within(&self, age: Duration) -> bool {
        !self.is_short() && self.trial.is_some_and(|(time, _)| time.elapsed() < age)
    }

    /// Until when this look rules out such a shortage, by the file system's clock.
    fn rules_out_until(&self, shortage: Sighting) -> Option<SystemTime> {
        let (tried, time) = self.trial?;
        let later = if shortage.is_of_quota { Duration::ZERO } else { self.looked? - tried };
        // Lustre's times are whole seconds, and those of others a clock tick behind.
        let is_coarse = time.duration_since(UNIX_EPOCH).ok()?.subsec_nanos() == 0;
        Some(time + later - if is_coarse { seconds(1) } else { Duration::from_millis(20) })
    }
}

impl Space {
    pub fn of(pool: Pool) -> Arc<Self> {
        Arc::new(Self {
            pool,
            seen: Mutex::default(),
            looking: Mutex::default(),
            free: FreeSpace::default(),
        })
    }

    fn seen(&self) -> Seen {
        *self.seen.lock()
    }

    /// Looks at the pool's free space, and makes a trial write unless the last is younger than
    /// `trial_lasts`.
    fn look(&self, trial_lasts: Duration) -> Seen {
        let _looking = self.looking.lock();
        let (mut seen, now) = (self.seen(), Instant::now());
        let shortage = |is_of_quota, disk_shortage| {
            let refuses_files =
                disk_shortage == Some(DiskShortage::Files) || refuses_files(&self.pool);
            Some(Sighting { last_seen: now, is_of_quota, refuses_files })
        };
        if let disk_shortage @ Some(_) = DiskShortage::at(&self.pool) {
            seen.shortage = shortage(false, disk_shortage);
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

    /// Whether the quota is used up, asked once a brief attempt's verdict has settled. Settling
    /// takes longer than this trial lasts. Any other shortage would have shown as the attempt
    /// ended.
    pub fn has_just_used_up_the_quota(&self) -> bool {
        let trial_lasts = Duration::from_millis(100);
        let is_used_up = |seen: Seen| seen.shortage_since(&seen).is_some_and(|it| it.is_of_quota);
        !self.seen().has_trial_within(trial_lasts) && is_used_up(self.look(trial_lasts))
    }

    pub fn was_short_since(&self, time: Instant) -> bool {
        self.look(Duration::ZERO).shortage.is_some_and(|it| it.last_seen >= time)
    }

    /// Deleting an output would end a shortage, so every worker must have had its look first.
    pub fn let_all_see_a_shortage(&self) {
        if self.seen().is_short() {
            std::thread::sleep(LONGEST_PAUSE + seconds(1));
            self.look(Duration::ZERO);
        }
    }

    /// Starts a watch for an attempt that is about to write to these folders.
    pub async fn watch(self: &Arc<Self>, paths: &Paths) -> SpaceWatch {
        let (mut seen, space) = (self.seen(), self.clone());
        if !seen.has_trial_within(TRIAL_LASTS * 2) {
            seen = spawn_blocking(move || space.look(TRIAL_LASTS)).await.unwrap_or(seen);
        }
        SpaceWatch {
            space: self.clone(),
            output: paths.output.clone(),
            checkpoint: paths.checkpoint.clone(),
            suspect_files: Vec::new(),
            started: Instant::now(),
            previous: seen,
            with_space: if seen.is_short() { Seen::default() } else { seen },
            has_met_a_shortage: false,
            has_written_in_one: false,
        }
    }
}

/// What the worker's looks at the pool's free space mean for one attempt.
#[derive(Clone)]
pub struct SpaceWatch {
    space: Arc<Space>,
    output: PathBuf,
    checkpoint: PathBuf,
    suspect_files: Vec<SuspectFile>,
    started: Instant,
    previous: Seen,
    /// The last look that found room.
    with_space: Seen,
    has_met_a_shortage: bool,
    has_written_in_one: bool,
}

impl SpaceWatch {
    /// Looks at the pool's free space now and then. It is safe to cancel.
    pub async fn keep_looking(&mut self) -> Infallible {
        loop {
            let pause = (self.started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
            let mut next = self.clone();
            let look = move || {
                let recent = Some(next.space.seen())
                    .filter(|it| it.looked.is_some_and(|it| it.elapsed() < SHORTEST_PAUSE / 2));
                next.absorb(recent.unwrap_or_else(|| next.space.look(TRIAL_LASTS * 2)));
                next
            };
            if let Ok(next) = spawn_blocking(look).await {
                *self = next;
            }
        }
    }

    /// Whether the command has ended too soon for a trial write of its own.
    pub fn is_brief(&self) -> bool {
        self.started.elapsed() < TRIAL_LASTS
    }

    /// Whether it is known, without another look, that a command which has succeeded had space.
    pub fn has_had_plenty(&self, exit: &Exit) -> bool {
        self.space.free.is_plenty() && self.saw_no_shortage() && !complains(exit)
    }

    fn saw_no_shortage(&self) -> bool {
        let seen = self.space.seen();
        let was_quiet = !self.has_met_a_shortage && seen.shortage_since(&self.previous).is_none();
        was_quiet && self.is_brief() && seen.has_trial_within(TRIAL_LASTS)
    }

    /// Blames the disk if a shortage explains how the command has ended, or makes its success
    /// suspect. `known` is a shortage that has just shown. Returns the files that may be cut short.
    /// This blocks.
    pub fn judge(
        mut self,
        exit: &mut Exit,
        has_failed: bool,
        known: Option<DiskShortage>,
    ) -> Vec<SuspectFile> {
        let (seen, is_brief, complains) = (self.space.seen(), self.is_brief(), complains(exit));
        let disk_shortage = known.or_else(|| self.space.free.shortage(&self.space.pool));
        if self.saw_no_shortage() && !(disk_shortage.is_some() || has_failed || complains) {
            return Vec::new();
        }
        let mut could_not_create = self.absorb(seen);
        if let Some(disk_shortage) = disk_shortage {
            let (last_seen, refuses_files) = (Instant::now(), disk_shortage == DiskShortage::Files);
            let shortage = Some(Sighting { last_seen, is_of_quota: false, refuses_files });
            self.space.seen.lock().shortage = shortage;
            could_not_create |= self.absorb(Seen { shortage, ..seen });
        }
        let trial_lasts = if is_brief && !complains { TRIAL_LASTS } else { Duration::ZERO };
        could_not_create |= self.absorb(self.space.look(trial_lasts));
        let is_blamed = self.has_written_in_one
            || could_not_create
            || (self.has_met_a_shortage && complains)
            || (has_failed && self.space.pool.is_full());
        if is_blamed {
            exit.status = Status::DiskFull;
        }
        // A command that has died of the error has not gone on beyond it.
        if has_failed && complains { Vec::new() } else { self.suspect_files }
    }

    /// Takes in a look, and returns whether files may have been refused since the previous look.
    fn absorb(&mut self, seen: Seen) -> bool {
        let shortage = seen.shortage_since(&self.previous);
        if let Some(shortage) = shortage {
            let ruled_out = self.with_space.rules_out_until(shortage);
            let since = ruled_out.unwrap_or(UNIX_EPOCH);
            let [output, checkpoint] =
                [&self.output, &self.checkpoint].map(|it| changed(it, since));
            self.has_met_a_shortage = true;
            self.has_written_in_one |= !output.is_empty() || !checkpoint.is_empty();
            // What the attempt has inherited keeps its time, even in a copy.
            let own_since =
                ruled_out.unwrap_or(SystemTime::now() - self.started.elapsed() - seconds(1));
            let own = output.iter().filter(|(_, it)| it.modified().is_ok_and(|it| it >= own_since));
            let suspect_files = own.filter_map(|entry| SuspectFile::of(&self.output, entry));
            SuspectFile::merge(&mut self.suspect_files, suspect_files);
        }
        self.previous = seen;
        if !seen.is_short() {
            self.with_space = seen;
        }
        shortage.is_some_and(|it| it.refuses_files)
    }
}

fn complains(exit: &Exit) -> bool {
    COMPLAINTS.iter().any(|it| exit.log_tail.contains(it))
}

/// The entries that have changed since that time, oldest first. A write that fails changes its
/// file's times too.
fn changed(folder: &Path, since: SystemTime) -> Vec<Entry> {
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = (since.as_secs() as i64, i64::from(since.subsec_nanos()));
    let time = |(_, about): &Entry| (about.ctime(), about.ctime_nsec());
    let mut entries = tree::list(folder).unwrap_or_default();
    entries.retain(|entry| time(entry) >= since);
    entries.sort_by_key(time);
    entries
}
