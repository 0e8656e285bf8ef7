//! An owner's store and ledger, which it writes as one.

use super::check;
use super::claim::{self, Claim};
use super::epochs::{self, EpochFile};
use super::ledger::Ledger;
use super::owner::Owner;
use super::store::{self, Store};
use crate::machine::format::Write;
use scavenge_common::files::{self, if_present};
use scavenge_common::pool::kept;
use scavenge_common::problem::ProblemKind;
use scavenge_common::tree;
use std::{fs, io};

pub struct Storage {
    pub store: Store,
    /// The ledger, or `None` while the disk has no room for it.
    ledger: Option<Ledger>,
    owner: Owner,
}

impl Storage {
    /// Takes over the newest store. If the store is damaged, the pool is given back unchanged.
    pub fn open(owner: &Owner) -> anyhow::Result<Self> {
        let (pool, epoch) = (owner.pool(), owner.epoch());
        // A new pool has no store to check.
        let is_judged = epoch > 1
            && match check::in_child(pool) {
                Err(problem) if problem.kind == ProblemKind::Damaged => {
                    owner.restore_claim()?;
                    return Err(problem.into());
                }
                outcome => outcome.is_ok(),
            };
        let acknowledged = check::acknowledged(pool, Claim::read(pool)?.as_ref())?;
        take_over(owner)?;
        let folder = EpochFile::Store.of(pool, epoch);
        let store = Store::open(&folder)?;
        if !is_judged || store.tally()?.commits < acknowledged {
            check::verify(pool, &store, acknowledged).map_err(|it| check::explain(pool, &it))?;
        }
        files::sync(&folder.join("conf")).and_then(|()| files::sync(&folder))?;
        // A higher format shuts out older programs, which would update neither tally nor ledger.
        pool.raise_format()?;
        let ledger = Ledger::open(&EpochFile::Ledger.of(pool, epoch), store.tally()?.ledger)?;
        let mut storage = Self { store, ledger, owner: owner.clone() };
        storage.tend_ledger()?;
        if storage.ledger.is_none() {
            // `repair` must not take a ledger for whole when it lacks the commits to come.
            if_present(fs::remove_file(EpochFile::Ledger.of(pool, epoch)))?;
        }
        owner.confirm_ownership(storage.store.tally()?.commits)?;
        epochs::remove_before(pool, epoch)?;
        Ok(storage)
    }

    /// Commits `writes`, and returns once they may be acknowledged.
    pub fn commit(&mut self, writes: Vec<Write>) -> io::Result<()> {
        let mut tally = self.store.tally()?;
        let commit = tally.commits + 1;
        tally.commits = commit;
        if let Some(ledger) = &mut self.ledger
            && ledger.append(&writes, commit)?
        {
            tally.ledger = commit;
        }
        self.store.commit(writes, tally, || self.owner.hold())?;
        self.owner.confirm_ownership(commit)
    }

    /// Writes the ledger anew if need be. If the disk has no room, the old ledger stays as it is.
    pub fn tend_ledger(&mut self) -> io::Result<()> {
        if self.ledger.as_ref().is_some_and(|ledger| !ledger.needs_rewriting()) {
            return Ok(());
        }
        self.rewrite_ledger().map(drop)
    }

    /// Writes the store and the ledger anew, as both keep what was deleted, and a removed batch's
    /// variables may be secrets. Returns false if there is no room for that.
    pub fn wipe_removed(&mut self) -> io::Result<bool> {
        let (pool, epoch) = (self.owner.pool().clone(), self.owner.epoch());
        let (draft, old) = (EpochFile::Draft.of(&pool, epoch), EpochFile::Store.newest(&pool)?);
        let has_room =
            pool.free().bytes.is_none_or(|free| free > 2 * old.as_deref().map_or(0, kept::size));
        if !(has_room && tree::remove(&draft).is_ok() && self.rewrite_ledger()?) {
            return Ok(false);
        }
        let written = self.store.rewrite(&draft, || self.owner.hold());
        if written
            .and_then(|()| files::sync(&draft.join("conf")))
            .and_then(|()| files::sync(&draft))
            .is_err()
        {
            let _ = tree::remove(&draft);
            return self.owner.hold().map(|()| false);
        }
        self.owner.hold()?;
        let new = EpochFile::Store.next(&pool, epoch)?;
        fs::rename(&draft, &new).and_then(|()| files::sync(&pool.private()))?;
        self.store = Store::open(&new)?;
        // A successor that took over meanwhile may be copying the old store.
        self.owner.confirm_ownership(self.store.tally()?.commits)?;
        // It goes whole, so that no reader takes half of it for a damaged store.
        old.map_or(Ok(()), |old| fs::rename(old, &draft))?;
        let _ = tree::remove(&draft);
        Ok(true)
    }

    fn rewrite_ledger(&mut self) -> io::Result<bool> {
        let (pool, epoch) = (self.owner.pool(), self.owner.epoch());
        let [draft, path] =
            [EpochFile::LedgerDraft, EpochFile::Ledger].map(|it| it.of(pool, epoch));
        let mut tally = self.store.tally()?;
        tally.commits += 1;
        tally.ledger = tally.commits;
        let Ok(ledger) = Ledger::of(&self.store, &draft, &path, tally.commits) else {
            return Ok(false);
        };
        self.ledger = Some(ledger);
        self.store.commit(Vec::new(), tally, || Ok(())).map(|()| true)
    }
}

/// Gives the newest store the owner's epoch. Unless the last owner is certainly dead, the store is
/// copied: a frozen owner that woke would write over its successor's records.
fn take_over(owner: &Owner) -> io::Result<()> {
    let (pool, epoch) = (owner.pool(), owner.epoch());
    let own = EpochFile::Store.of(pool, epoch);
    let path = EpochFile::Store.newest(pool)?.unwrap_or_default();
    match EpochFile::Store.latest(pool)? {
        None => fs::create_dir_all(&own)?,
        Some(newest) if newest >= epoch => return Err(io::Error::other(super::owner::Deposed)),
        // A store of an earlier epoch than the dead owner's belongs to an owner that may be alive.
        Some(newest) if Some(newest) == owner.finished_epoch() => {
            fs::rename(path, &own)?;
            if_present(fs::rename(
                EpochFile::Ledger.of(pool, newest),
                EpochFile::Ledger.of(pool, epoch),
            ))?;
        }
        Some(_) => {
            let draft = EpochFile::Draft.of(pool, epoch);
            let copied = store::copy(&path, &draft);
            let copied = copied.and_then(|()| fs::rename(&draft, &own));
            let _ = tree::remove(&draft);
            copied?;
        }
    }
    files::sync(&pool.private())?;
    files::sync(&claim::folder(pool))
}
