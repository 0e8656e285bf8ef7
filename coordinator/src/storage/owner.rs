//! One owner per pool, across hosts, without file locks.
//!
//! The owner renames the owner file to renew it, and before it acknowledges anything. A successor
//! takes it by renaming it too, so of any two only one succeeds, and a frozen owner that wakes
//! finds it gone.

use super::claim::{Claim, Holder};
use parking_lot::Mutex;
use scavenge_common::pool::{Crash, Pool};
use scavenge_common::process::ProcessId;
use scavenge_common::time::seconds;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

/// This process's ownership of a pool. Clones are the same owner.
#[derive(Clone)]
pub struct Owner {
    pool: Pool,
    lease: Duration,
    predecessor: Claim,
    predecessor_is_over: bool,
    /// The predecessor's crash, if it did not end cleanly.
    pub crash: Option<Crash>,
    claim: Arc<Mutex<Claim>>,
    /// The time of the last renewal. It has a lock of its own, as `claim` stays locked for as long
    /// as a rename hangs.
    renewed: Arc<Mutex<Instant>>,
}

#[derive(Debug, thiserror::Error)]
#[error("another coordinator has taken the pool over, or the pool has been deleted")]
pub struct Deposed;

impl Owner {
    /// Takes the pool. `None` if a live coordinator owns it, which may take a whole lease to find
    /// out. An owner with an older protocol version is deposed at once.
    pub fn acquire(pool: &Pool, lease: Duration) -> io::Result<Option<Self>> {
        let process =
            ProcessId::current().map_or(fastrand::u64(..).to_string(), |it| it.to_string());
        let holder = Holder { renewals: 0, lease, process, pool: Some(pool.id().to_owned()) };
        let (mut seen, mut since) = (Claim::read_or_make(pool)?, Instant::now());
        let mut has_said = false;
        loop {
            let predecessor_is_over = seen.is_certainly_over(pool);
            let patience = seen.holder.as_ref().map_or(Duration::ZERO, |holder| holder.lease);
            let is_outdated = !predecessor_is_over && seen.is_outdated(pool);
            if predecessor_is_over || is_outdated || since.elapsed() >= patience {
                let claim = Claim { epoch: seen.epoch + 1, holder: Some(holder.clone()), ..seen };
                let crash = seen.crash(pool).filter(|_| !is_outdated);
                if seen.pass_to(&claim, pool)? {
                    let owner = Self {
                        pool: pool.clone(),
                        lease,
                        predecessor: seen,
                        predecessor_is_over,
                        crash,
                        claim: Mutex::new(claim).into(),
                        renewed: Mutex::new(Instant::now()).into(),
                    };
                    if is_outdated {
                        tracing::info!("replacing a coordinator of an earlier release");
                        owner.wait_until_deposed(renewal_interval(patience) * 2)?;
                    }
                    return Ok(Some(owner));
                }
            }
            if since.elapsed() > seconds(3) && !std::mem::replace(&mut has_said, true) {
                tracing::info!("the pool's owner is silent; waiting for its lease to run out");
            }
            thread::sleep(Duration::from_millis(100));
            let now = Claim::read_or_make(pool)?;
            if now != seen && !now.is_certainly_over(pool) && !now.is_outdated(pool) {
                return Ok(None);
            }
            if now != seen {
                (seen, since) = (now, Instant::now());
            }
        }
    }

    /// Holds the pool idle for `time`, because a deposed owner goes on with its file work until its
    /// next renewal fails.
    fn wait_until_deposed(&self, time: Duration) -> io::Result<()> {
        let began = Instant::now();
        while began.elapsed() < time {
            thread::sleep(Duration::from_millis(50));
            self.hold()?;
        }
        Ok(())
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn epoch(&self) -> u64 {
        self.predecessor.epoch + 1
    }

    /// The last owner's epoch, if that owner can surely write no more.
    pub fn finished_epoch(&self) -> Option<u64> {
        self.predecessor_is_over.then_some(self.predecessor.epoch)
    }

    /// How often the owner file must be renewed.
    pub fn interval(&self) -> Duration {
        renewal_interval(self.lease)
    }

    /// Whether renewing takes so long that the file system must be hanging.
    pub fn is_cut_off(&self) -> bool {
        self.renewed.lock().elapsed() > (self.lease / 2).max(seconds(2))
    }

    /// Renews the owner file, unless the last renewal is too recent for anybody to have taken over.
    pub fn hold(&self) -> io::Result<()> {
        let is_fresh = self.renewed.lock().elapsed() < self.interval();
        if is_fresh { Ok(()) } else { self.renew(None) }
    }

    /// Records `commit` in the owner file, after which it may be acknowledged. If we had been
    /// deposed, the successor's copy of the store could lack it.
    pub fn confirm_ownership(&self, commit: u64) -> io::Result<()> {
        self.renew(Some(commit))
    }

    fn renew(&self, commits: Option<u64>) -> io::Result<()> {
        let (mut claim, before) = (self.claim.lock(), Instant::now());
        let mut next = Claim { commits: commits.or(claim.commits), ..claim.clone() };
        next.holder.iter_mut().for_each(|holder| holder.renewals += 1);
        if !claim.pass_to(&next, &self.pool)? {
            return Err(io::Error::other(Deposed));
        }
        (*claim, *self.renewed.lock()) = (next, before);
        Ok(())
    }

    /// Lets the next coordinator in at once. Nothing may write to the store after this.
    pub fn release(&self) -> io::Result<()> {
        let claim = self.claim.lock();
        claim.pass_to(&Claim { holder: None, ..*claim }, &self.pool).map(drop)
    }

    /// Restores the predecessor's claim. This is for an owner that has changed nothing else.
    pub fn restore_claim(&self) -> io::Result<()> {
        self.claim.lock().pass_to(&self.predecessor, &self.pool).map(drop)
    }
}

fn renewal_interval(lease: Duration) -> Duration {
    (lease / 4).min(seconds(2))
}
