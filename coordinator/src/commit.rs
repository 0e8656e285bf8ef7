//! The one thread that writes to the store. It syncs whole groups of commits at once, and only
//! then lets their effects happen.

use crate::completion::{Completion, Completions};
use crate::machine::format::{RecordKey, Write};
use crate::machine::{Effect, Event};
use crate::owner::Owner;
use crate::store::Store;
use scavenge_common::ids::BatchId;
use scavenge_common::pool::{Contact, Pool};
use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Commit {
    pub writes: Vec<Write>,
    pub then: Vec<Effect>,
    /// A removed batch, whose records go bit by bit between other commits.
    pub purge: Option<BatchId>,
}

#[derive(Clone)]
pub struct SharedOwner(Arc<Mutex<Owner>>);

impl SharedOwner {
    pub fn new(owner: Owner) -> Self {
        Self(Arc::new(Mutex::new(owner)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Owner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Writer {
    pub pool: Pool,
    pub store: Store,
    pub owner: SharedOwner,
    pub contact: Contact,
    pub completions: Completions,
    pub was_stopped: bool,
}

impl Writer {
    /// Returns when `commits` is closed, or at the first error: after one, sled can show a write
    /// that is not on disk.
    pub fn run(self, commits: Receiver<Commit>) {
        if let Err(error) = self.write_all(&commits) {
            let _ = self.completions.send(Completion::Fatal(error));
        }
    }

    fn write_all(&self, commits: &Receiver<Commit>) -> io::Result<()> {
        let (interval, mut checked) = (self.owner.lock().interval(), Instant::now());
        let mut was_stopped = self.was_stopped;
        let mut purges: VecDeque<BatchId> = VecDeque::new();
        loop {
            let patience = if purges.is_empty() { interval / 2 } else { Duration::ZERO };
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
            if !self.owner.lock().is_fresh() {
                self.owner.lock().renew()?;
            }
            if group.writes.iter().any(Write::needs_format_3) {
                self.pool.raise_format(3)?;
            }
            if !group.writes.is_empty() {
                self.store.commit(group.writes)?;
                // Had we been deposed before this, the successor's copy could lack the writes.
                self.owner.lock().renew()?;
            }
            if count > 0 {
                let _ = self.completions.send(Completion::Committed { count, then: group.then });
            }
            if let Some(&batch) = purges.front()
                && !self.store.thin_out(&RecordKey::remains_of(batch))?
            {
                purges.pop_front();
                let _ = self.completions.send(Completion::Committed { count: 1, then: Vec::new() });
            }
            if checked.elapsed() > interval * 5 {
                checked = Instant::now();
                // `stop` may have run on a host that cannot reach us.
                let is_stopped = self.pool.is_stopped();
                if !std::mem::replace(&mut was_stopped, is_stopped) && is_stopped {
                    let _ = self.completions.send(Completion::Event(Event::StopSeen));
                }
                // A deposed owner that froze just before publishing can overwrite our addresses.
                if self.pool.contact().as_ref() != Some(&self.contact) {
                    let _ = self.pool.publish(&self.contact);
                }
            }
        }
    }
}
