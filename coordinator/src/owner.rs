//! One owner per pool, across hosts, without file locks.
//!
//! `private/owner/` holds one empty file, whose name says who owns the pool. The owner renames it
//! to renew it, and before it acknowledges anything. A successor takes it by renaming it too, so
//! of any two only one succeeds, and a frozen owner that wakes finds it gone.
//!
//! Each owner has an epoch, and its store is `private/store.EPOCH`. Unless the last owner is
//! certainly dead, the successor works on a copy: sled's lock does not reach other hosts on every
//! shared file system, and a waking owner would write over its successor's records.

use crate::store;
use scavenge_common::files;
use scavenge_common::pool::Pool;
use scavenge_common::process::ProcessId;
use scavenge_common::time::seconds;
use scavenge_common::tree;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

pub struct Owner {
    pool: Pool,
    claim: Claim,
    renewed: Instant,
    predecessor_is_dead: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("another coordinator has taken the pool over, or the pool has been deleted")]
pub struct Deposed;

/// The owner file's name: `EPOCH.RENEWALS.LEASE.PROCESS`, or `EPOCH.free`.
#[derive(Clone, PartialEq)]
struct Claim {
    epoch: u64,
    holder: Option<Holder>,
}

#[derive(Clone, PartialEq)]
struct Holder {
    renewals: u64,
    lease: Duration,
    process: String,
}

impl Claim {
    fn parse(name: &str) -> Option<Self> {
        let holder = match name.split('.').collect::<Vec<_>>()[1..] {
            ["free"] => None,
            [renewals, lease, process] => Some(Holder {
                renewals: renewals.parse().ok()?,
                lease: Duration::from_millis(lease.parse().ok()?),
                process: process.to_owned(),
            }),
            _ => return None,
        };
        Some(Self { epoch: name.split('.').next()?.parse().ok()?, holder })
    }

    fn path(&self, pool: &Pool) -> PathBuf {
        let holder = self.holder.as_ref().map_or("free".to_owned(), |holder| {
            format!("{}.{}.{}", holder.renewals, holder.lease.as_millis(), holder.process)
        });
        pool.private().join(format!("owner/{}.{holder}", self.epoch))
    }

    fn read(pool: &Pool) -> io::Result<Self> {
        // A listing can miss a file that is being renamed.
        for _ in 0..50 {
            let entries = fs::read_dir(pool.private().join("owner"))?.flatten();
            if let Some(claim) =
                entries.filter_map(|it| Self::parse(it.file_name().to_str()?)).last()
            {
                return Ok(claim);
            }
            thread::sleep(Duration::from_millis(20));
        }
        Err(io::Error::other(
            "private/owner/ is empty; if no coordinator runs, create an empty file there named \
             N.free, with the N of private/store.N",
        ))
    }

    fn is_certainly_dead(&self) -> bool {
        let Some(holder) = &self.holder else { return true };
        // Our own process held it before it started afresh with `exec`.
        let is_over =
            |it: ProcessId| it.is_alive() == Some(false) || Some(it) == ProcessId::current();
        ProcessId::parse(&holder.process).is_some_and(is_over)
    }

    /// False if the file no longer has this name.
    fn pass_to(&self, next: &Self, pool: &Pool) -> io::Result<bool> {
        let renamed = files::if_present(fs::rename(self.path(pool), next.path(pool)))?;
        // NFS can report a rename as failed because its own first try succeeded.
        Ok(renamed.is_some() || next.path(pool).try_exists()?)
    }
}

impl Owner {
    /// `None` if a live coordinator owns the pool. May take a whole lease to find out.
    pub fn acquire(pool: &Pool, lease: Duration) -> io::Result<Option<Self>> {
        let process =
            ProcessId::current().map_or(fastrand::u64(..).to_string(), |it| it.to_string());
        let (mut seen, mut since) = (Claim::read(pool)?, Instant::now());
        let mut has_said = false;
        loop {
            let predecessor_is_dead = seen.is_certainly_dead();
            let patience = seen.holder.as_ref().map_or(Duration::ZERO, |holder| holder.lease);
            if predecessor_is_dead || since.elapsed() > patience {
                let holder = Holder { renewals: 0, lease, process: process.clone() };
                let claim = Claim { epoch: seen.epoch + 1, holder: Some(holder) };
                if seen.pass_to(&claim, pool)? {
                    let (pool, renewed) = (pool.clone(), Instant::now());
                    return Ok(Some(Self { pool, claim, renewed, predecessor_is_dead }));
                }
            }
            if since.elapsed() > seconds(3) && !std::mem::replace(&mut has_said, true) {
                tracing::info!("the pool's owner is silent; waiting for its lease to run out");
            }
            thread::sleep(Duration::from_millis(100));
            let now = Claim::read(pool)?;
            if now != seen && !now.is_certainly_dead() {
                return Ok(None);
            }
            if now != seen {
                (seen, since) = (now, Instant::now());
            }
        }
    }

    /// How often to [`renew`](Self::renew).
    pub fn interval(&self) -> Duration {
        self.claim.holder.as_ref().map_or(Duration::ZERO, |it| it.lease / 4).min(seconds(2))
    }

    /// Whether the last renewal is too recent for anybody to have taken over.
    pub fn is_fresh(&self) -> bool {
        self.renewed.elapsed() < self.interval()
    }

    pub fn renew(&mut self) -> io::Result<()> {
        let (mut next, before) = (self.claim.clone(), Instant::now());
        next.holder.iter_mut().for_each(|holder| holder.renewals += 1);
        if !self.claim.pass_to(&next, &self.pool)? {
            return Err(io::Error::other(Deposed));
        }
        (self.claim, self.renewed) = (next, before);
        Ok(())
    }

    /// Lets the next coordinator in at once. Nothing may write to the store after this.
    pub fn release(&self) -> io::Result<()> {
        self.claim.pass_to(&Claim { epoch: self.claim.epoch, holder: None }, &self.pool).map(drop)
    }

    /// Gives the newest store this owner's epoch, and returns its folder.
    pub fn take_store(&mut self) -> io::Result<PathBuf> {
        let own = store_folder(&self.pool, self.claim.epoch);
        let mut older = store_epochs(&self.pool)?;
        older.retain(|&epoch| epoch < self.claim.epoch);
        match older.last().map(|&epoch| (epoch, store_folder(&self.pool, epoch))) {
            None => fs::create_dir_all(&own)?,
            // An older store than the dead owner's belongs to one who may be alive.
            Some((epoch, newest)) if self.predecessor_is_dead && epoch + 1 == self.claim.epoch => {
                fs::rename(newest, &own)?;
            }
            Some((_, newest)) => {
                let draft = self.pool.private().join(format!("draft.{}", self.claim.epoch));
                let copied = store::copy(&newest, &draft).and_then(|()| fs::rename(&draft, &own));
                let _ = tree::remove(&draft);
                copied?;
            }
        }
        files::sync(&self.pool.private())?;
        files::sync(&self.pool.private().join("owner"))?;
        self.renew()?;
        for (kind, epoch) in numbered(&self.pool)?.into_iter().filter(|it| it.1 < self.claim.epoch)
        {
            // NFS keeps files that a frozen owner has open; a later owner tries again.
            let _ = tree::remove(&self.pool.private().join(format!("{kind}.{epoch}")));
        }
        Ok(own)
    }
}

/// The folder of the store that holds the latest records, if the pool has one yet.
pub fn newest_store(pool: &Pool) -> io::Result<Option<PathBuf>> {
    Ok(store_epochs(pool)?.last().map(|&epoch| store_folder(pool, epoch)))
}

fn store_folder(pool: &Pool, epoch: u64) -> PathBuf {
    pool.private().join(format!("store.{epoch}"))
}

/// Ascending.
fn store_epochs(pool: &Pool) -> io::Result<Vec<u64>> {
    Ok(numbered(pool)?.into_iter().filter(|it| it.0 == "store").map(|it| it.1).collect())
}

/// The stores and their drafts, by epoch.
fn numbered(pool: &Pool) -> io::Result<Vec<(&'static str, u64)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(pool.private())? {
        let name = entry?.file_name();
        let Some((kind, epoch)) = name.to_str().and_then(|it| it.split_once('.')) else { continue };
        found.extend(["store", "draft"].into_iter().find(|it| *it == kind).zip(epoch.parse().ok()));
    }
    found.sort_unstable_by_key(|it| it.1);
    Ok(found)
}
