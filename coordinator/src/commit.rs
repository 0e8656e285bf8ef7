//! The one thread that writes to the store. It syncs whole groups of commits at once, and only
//! then lets their effects happen.

use crate::completion::{Completion, Completions};
use crate::machine::format::{RecordKey, Write};
use crate::machine::{Effect, Event};
use crate::storage::{Owner, Storage};
use scavenge_common::ids::BatchId;
use scavenge_common::key::Key;
use scavenge_common::pool::Contact;
use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Several batches that are removed in a row share one rewrite of the store.
const BEFORE_WIPING: Duration = Duration::from_millis(100);
const BETWEEN_TRIES_TO_WIPE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Commit {
    pub writes: Vec<Write>,
    pub then: Vec<Effect>,
    /// A removed batch, whose records go bit by bit between other commits.
    pub purge: Option<BatchId>,
}

pub struct Writer {
    pub storage: Storage,
    pub owner: Owner,
    pub key: Key,
    pub contact: Contact,
    pub completions: Completions,
    pub was_stopped: bool,
}

impl Writer {
    /// Writes until `commits` is closed, or until the first error: after one, sled can show a write
    /// that is not on disk.
    pub fn run(mut self, commits: Receiver<Commit>) {
        if let Err(error) = self.write_all(&commits) {
            let _ = self.completions.send(Completion::Fatal(error));
        }
    }

    fn write_all(&mut self, commits: &Receiver<Commit>) -> io::Result<()> {
        let (interval, mut checked) = (self.owner.interval(), Instant::now());
        let mut purges: VecDeque<BatchId> = VecDeque::new();
        let (mut purged, mut wipe_at) =
            (0, self.storage.store.tally()?.holds_removed.then(|| Instant::now() + BEFORE_WIPING));
        loop {
            let patience = match wipe_at {
                _ if !purges.is_empty() => Duration::ZERO,
                Some(time) => time.saturating_duration_since(Instant::now()).min(interval / 2),
                None => interval / 2,
            };
            let first = match commits.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                other => other.ok(),
            };
            let (mut group, mut count) = (Commit::default(), 0);
            for next in first.into_iter().chain(commits.try_iter()) {
                group.writes.extend(next.writes);
                group.then.extend(next.then);
                match next.purge {
                    Some(batch) => purges.push_back(batch),
                    None => count += 1,
                }
            }
            self.owner.hold()?;
            if !group.writes.is_empty() {
                self.storage.commit(group.writes)?;
            }
            if count > 0 {
                let _ = self.completions.send(Completion::Committed { count, then: group.then });
            }
            if let Some(&batch) = purges.front()
                && !self.storage.store.thin_out(&RecordKey::remains_of(batch))?
            {
                purges.pop_front();
                (purged, wipe_at) = (purged + 1, Some(Instant::now() + BEFORE_WIPING));
            }
            if purges.is_empty() && wipe_at.is_some_and(|time| time <= Instant::now()) {
                wipe_at =
                    (!self.storage.wipe_removed()?).then(|| Instant::now() + BETWEEN_TRIES_TO_WIPE);
                let _ = self.completions.send(Completion::Purged(
                    std::mem::take(&mut purged),
                    self.storage.store.clone(),
                ));
            }
            if checked.elapsed() > interval * 3 {
                checked = Instant::now();
                self.check_pool_files()?;
            }
        }
    }

    /// Checks the pool's files and mends them. Only the store's errors are returned; anything else
    /// that fails is tried again next time.
    fn check_pool_files(&mut self) -> io::Result<()> {
        let pool = self.owner.pool();
        let tell = |event| _ = self.completions.send(Completion::Event(event));
        // `stop` may have run on a host that cannot reach us.
        let is_stopped = pool.is_stopped();
        if !std::mem::replace(&mut self.was_stopped, is_stopped) && is_stopped {
            tell(Event::StopSeen);
        }
        // A deposed owner that froze just before publishing can overwrite our addresses.
        if pool.contact().as_ref() != Some(&self.contact) {
            let _ = pool.publish(&self.contact);
        }
        let _ = pool.mend(&self.key);
        if pool.keep_reserve() {
            return self.storage.tend_ledger();
        }
        tell(Event::DiskProbed { full: true });
        Ok(())
    }
}
