//! The stores and ledgers in `private/`, each named after the epoch of the owner that wrote it.

use scavenge_common::pool::Pool;
use scavenge_common::tree;
use std::path::PathBuf;
use std::{fs, io};

#[derive(Clone, Copy, PartialEq)]
pub enum EpochFile {
    Store,
    Ledger,
    /// A store that is still being copied or rebuilt.
    Draft,
    LedgerDraft,
}

impl EpochFile {
    const ALL: [Self; 4] = [Self::Store, Self::Ledger, Self::Draft, Self::LedgerDraft];

    fn word(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::Ledger => "ledger",
            Self::Draft => "draft",
            Self::LedgerDraft => "ledger-draft",
        }
    }

    pub fn of(self, pool: &Pool, epoch: u64) -> PathBuf {
        pool.private().join(format!("{}.{epoch}", self.word()))
    }

    /// The epoch of the newest file of this kind, if there is one.
    pub fn latest(self, pool: &Pool) -> io::Result<Option<u64>> {
        Ok(self.last(pool)?.map(|it| it.epoch))
    }

    pub fn newest(self, pool: &Pool) -> io::Result<Option<PathBuf>> {
        Ok(self.last(pool)?.map(|it| it.path))
    }

    /// The path for this epoch's file once it has been written anew.
    pub fn next(self, pool: &Pool, epoch: u64) -> io::Result<PathBuf> {
        let rewrites = self.last(pool)?.map_or(0, |it| it.rewrites) + 1;
        Ok(pool.private().join(format!("{}.{epoch}.{rewrites}", self.word())))
    }

    fn last(self, pool: &Pool) -> io::Result<Option<Found>> {
        Ok(list(pool)?
            .into_iter()
            .filter(|it| it.kind == self)
            .max_by_key(|it| (it.epoch, it.rewrites)))
    }
}

pub fn latest(pool: &Pool) -> io::Result<u64> {
    Ok(list(pool)?.into_iter().map(|it| it.epoch).max().unwrap_or(0))
}

pub fn remove_before(pool: &Pool, own: u64) -> io::Result<()> {
    for Found { path, .. } in list(pool)?.into_iter().filter(|it| it.epoch < own) {
        // NFS keeps files that a frozen owner has open; a later owner tries again.
        let _ = tree::remove(&path);
    }
    Ok(())
}

struct Found {
    kind: EpochFile,
    epoch: u64,
    rewrites: u64,
    path: PathBuf,
}

fn list(pool: &Pool) -> io::Result<Vec<Found>> {
    let parse = |path: PathBuf| {
        let mut words = path.file_name()?.to_str()?.splitn(3, '.');
        let (word, epoch) = (words.next()?, words.next()?.parse().ok()?);
        let kind = EpochFile::ALL.into_iter().find(|it| it.word() == word)?;
        Some(Found { kind, epoch, rewrites: words.next().map_or(Ok(0), str::parse).ok()?, path })
    };
    fs::read_dir(pool.private())?
        .filter_map(|entry| entry.map(|it| parse(it.path())).transpose())
        .collect()
}
