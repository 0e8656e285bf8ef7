//! An owner's store and ledger, which it writes as one.

use super::check;
use super::claim::{self, Claim};
use super::epochs::{self, Kind};
use super::ledger::Ledger;
use super::owner::Owner;
use super::store::{self, Store};
use crate::machine::format::Write;
use scavenge_common::files::{self, if_present};
use scavenge_common::problem::Kind as ProblemKind;
use scavenge_common::tree;
use std::{fs, io};

pub struct Storage {
    pub store: Store,
    ledger: Ledger,
    owner: Owner,
}

impl Storage {
    /// Takes over the newest store. If that is damaged, it gives the pool back unchanged.
    pub fn open(owner: &Owner) -> anyhow::Result<Self> {
        let (pool, epoch) = (owner.pool(), owner.epoch());
        // A new pool has nothing to judge.
        let is_judged = epoch > 1
            && match check::apart(pool) {
                Err(problem) if problem.kind == ProblemKind::Damaged => {
                    owner.give_back()?;
                    return Err(problem.into());
                }
                outcome => outcome.is_ok(),
            };
        let acknowledged = check::acknowledged(pool, Claim::read(pool)?.as_ref())?;
        take_over(owner)?;
        let folder = Kind::Store.of(pool, epoch);
        let store = Store::open(&folder)?;
        if !is_judged || store.tally()?.commits < acknowledged {
            check::verify(pool, &store, acknowledged).map_err(|it| check::explain(pool, &it))?;
        }
        files::sync(&folder.join("conf")).and_then(|()| files::sync(&folder))?;
        // Older programs would keep neither the tally nor the ledger.
        pool.raise_format(scavenge_common::pool::FORMAT)?;
        let tally = store.tally()?;
        let ledger = match Ledger::open(&Kind::Ledger.of(pool, epoch), tally.ledger)? {
            Some(ledger) => ledger,
            None => {
                rewrite_ledger(&store, owner).and_then(|it| note_rewrite(&store).map(|()| it))?
            }
        };
        owner.witness(store.tally()?.commits)?;
        epochs::remove_before(pool, epoch)?;
        Ok(Self { store, ledger, owner: owner.clone() })
    }

    /// Returns once `writes` may be acknowledged.
    pub fn commit(&mut self, writes: Vec<Write>) -> io::Result<()> {
        let mut tally = self.store.tally()?;
        let commit = tally.commits + 1;
        tally.commits = commit;
        if self.ledger.append(&writes, commit)? {
            tally.ledger = commit;
        }
        self.store.commit(writes, tally, || self.owner.hold())?;
        self.owner.witness(commit)
    }

    /// Writes the ledger anew if it needs that. If there is no room for it, it stays as it is.
    pub fn tend_ledger(&mut self) -> io::Result<()> {
        if self.ledger.needs_rewriting()
            && let Ok(ledger) = rewrite_ledger(&self.store, &self.owner)
        {
            self.ledger = ledger;
            note_rewrite(&self.store)?;
        }
        Ok(())
    }
}

/// It is sealed as the next commit, which [`note_rewrite`] must then make.
fn rewrite_ledger(store: &Store, owner: &Owner) -> io::Result<Ledger> {
    let [draft, path] =
        [Kind::LedgerDraft, Kind::Ledger].map(|it| it.of(owner.pool(), owner.epoch()));
    Ledger::of(store, &draft, &path, store.tally()?.commits + 1)
}

fn note_rewrite(store: &Store) -> io::Result<()> {
    let mut tally = store.tally()?;
    tally.commits += 1;
    tally.ledger = tally.commits;
    store.commit(Vec::new(), tally, || Ok(()))
}

/// Gives the newest store the owner's epoch. Unless the last owner is certainly dead, that is a
/// copy: a frozen owner that woke would write over its successor's records.
fn take_over(owner: &Owner) -> io::Result<()> {
    let (pool, epoch) = (owner.pool(), owner.epoch());
    let own = Kind::Store.of(pool, epoch);
    match Kind::Store.latest(pool)? {
        None => fs::create_dir_all(&own)?,
        Some(newest) if newest >= epoch => return Err(io::Error::other(super::owner::Deposed)),
        // An older store than the dead owner's belongs to one who may be alive.
        Some(newest) if Some(newest) == owner.finished_epoch() => {
            fs::rename(Kind::Store.of(pool, newest), &own)?;
            if_present(fs::rename(Kind::Ledger.of(pool, newest), Kind::Ledger.of(pool, epoch)))?;
        }
        Some(newest) => {
            let draft = Kind::Draft.of(pool, epoch);
            let copied = store::copy(&Kind::Store.of(pool, newest), &draft);
            let copied = copied.and_then(|()| fs::rename(&draft, &own));
            let _ = tree::remove(&draft);
            copied?;
        }
    }
    files::sync(&pool.private())?;
    files::sync(&claim::folder(pool))
}
