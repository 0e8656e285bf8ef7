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
        Ok(list(pool)?.into_iter().filter(|it| it.0 == self).map(|it| it.1).max())
    }

    pub fn newest(self, pool: &Pool) -> io::Result<Option<PathBuf>> {
        Ok(self.latest(pool)?.map(|epoch| self.of(pool, epoch)))
    }
}

pub fn latest(pool: &Pool) -> io::Result<u64> {
    Ok(list(pool)?.into_iter().map(|it| it.1).max().unwrap_or(0))
}

pub fn remove_before(pool: &Pool, own: u64) -> io::Result<()> {
    for (kind, epoch) in list(pool)?.into_iter().filter(|it| it.1 < own) {
        // NFS keeps files that a frozen owner has open; a later owner tries again.
        let _ = tree::remove(&kind.of(pool, epoch));
    }
    Ok(())
}

fn list(pool: &Pool) -> io::Result<Vec<(EpochFile, u64)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(pool.private())? {
        let name = entry?.file_name();
        let Some((word, epoch)) = name.to_str().and_then(|it| it.split_once('.')) else { continue };
        found.extend(
            EpochFile::ALL.into_iter().find(|it| it.word() == word).zip(epoch.parse().ok()),
        );
    }
    Ok(found)
}
