//! The owner file: the one empty file in `private/owner/`. Its name says who owns the pool, and how
//! many commits have been acknowledged, which the store cannot be trusted to know of itself.

use super::epochs;
use scavenge_common::pool::{Crash, Pool};
use scavenge_common::process::ProcessId;
use scavenge_common::time::Timestamp;
use scavenge_common::{files, fresh, protocol, tree};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, thread};

/// The owner file's name: `EPOCH.RENEWALS.LEASE.PROCESS.POOL.COMMITS`, or `EPOCH.free.COMMITS`.
/// Before format 4, these end with `PROCESS` and `free`.
#[derive(Clone, PartialEq)]
pub struct Claim {
    pub epoch: u64,
    pub holder: Option<Holder>,
    pub commits: Option<u64>,
}

#[derive(Clone, PartialEq)]
pub struct Holder {
    pub renewals: u64,
    pub lease: Duration,
    pub process: String,
    pub pool: Option<String>,
}

impl Claim {
    fn parse(name: &str) -> Option<Self> {
        let words: Vec<_> = name.split('.').collect();
        let (holder, commits) = match words[1..] {
            ["free", ref commits @ ..] => (None, commits),
            [renewals, lease, process, ref rest @ ..] => {
                let holder = Holder {
                    renewals: renewals.parse().ok()?,
                    lease: Duration::from_millis(lease.parse().ok()?),
                    process: process.to_owned(),
                    pool: rest.first().map(ToString::to_string),
                };
                (Some(holder), rest.get(1..).unwrap_or_default())
            }
            _ => return None,
        };
        let commits = commits.first().map(|it| it.parse()).transpose().ok()?;
        Some(Self { epoch: words[0].parse().ok()?, holder, commits })
    }

    fn name(&self) -> String {
        let mut words = vec![self.epoch.to_string()];
        match self.holder.clone() {
            Some(Holder { renewals, lease, process, pool }) => {
                words.extend([renewals.to_string(), lease.as_millis().to_string(), process]);
                words.extend(pool);
            }
            None => words.push("free".into()),
        }
        words.extend(self.commits.map(|commits| commits.to_string()));
        words.join(".")
    }

    fn path(&self, pool: &Pool) -> PathBuf {
        folder(pool).join(self.name())
    }

    /// Describes the holder's crash, assuming that it is gone. `None` if it handed the pool back.
    pub fn crash(&self, pool: &Pool) -> Option<Crash> {
        let (holder, contact) = (self.holder.as_ref()?, pool.contact()?);
        // A coordinator that has met a full disk starts afresh in the same process.
        if ProcessId::current().is_some_and(|own| own.to_string() == holder.process) {
            return None;
        }
        let renamed = u64::try_from(fs::metadata(self.path(pool)).ok()?.ctime()).ok()?;
        let last_alive = Timestamp(renamed.checked_mul(1000)?);
        Some(Crash { host: contact.host, pid: contact.pid, last_alive })
    }

    /// Reads the owner file's name. `None` if the file is missing, as after a file system's purge.
    pub fn read(pool: &Pool) -> io::Result<Option<Self>> {
        let folder = folder(pool);
        // A listing can miss a file that is being renamed.
        for _ in 0..20 {
            let listing = files::if_present(fresh::retrying(&folder, || fs::read_dir(&folder)))?;
            let names = listing.into_iter().flatten().flatten().map(|it| it.file_name());
            if let Some(claim) = names.filter_map(|it| Self::parse(it.to_str()?)).last() {
                return Ok(Some(claim));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(None)
    }

    pub fn read_or_make(pool: &Pool) -> io::Result<Self> {
        if let Some(claim) = Self::read(pool)? {
            return Ok(claim);
        }
        // The lost file's holder may be alive, but can acknowledge nothing more and need not be
        // waited for.
        let lease = Duration::ZERO;
        let holder = Holder { renewals: 0, lease, process: "unknown".into(), pool: None };
        let claim = Self { epoch: epochs::latest(pool)?, holder: Some(holder), commits: None };
        // A rename replaces only an empty folder, so of two coordinators only one can succeed.
        let draft = files::sibling(&folder(pool));
        let made = files::make_private_folder(&draft)
            .and_then(|()| fs::write(draft.join(claim.name()), ""))
            .and_then(|()| fs::rename(&draft, folder(pool)));
        let _ = tree::remove(&draft);
        match Self::read(pool)? {
            Some(claim) => Ok(claim),
            None => made.and(Err(io::ErrorKind::NotFound.into())).map_err(|error| {
                let cause = format!("private/owner/ must hold the owner file, or nothing: {error}");
                io::Error::new(error.kind(), cause)
            }),
        }
    }

    /// Whether the holder is certain never to write to this pool's store again.
    pub fn is_certainly_over(&self, pool: &Pool) -> bool {
        let Some(holder) = &self.holder else { return true };
        // The holder may be this very process, before it started afresh with `exec`.
        let is_dead =
            |it: ProcessId| it.is_alive() == Some(false) || Some(it) == ProcessId::current();
        let owns_the_original = pool.is_new_copy() && holder.pool.as_deref() != Some(pool.id());
        owns_the_original || ProcessId::parse(&holder.process).is_some_and(is_dead)
    }

    /// Whether the holder has an older protocol version, so that our workers and commands cannot
    /// talk to it.
    pub fn is_outdated(&self, pool: &Pool) -> bool {
        let holder = self.holder.as_ref().and_then(|it| ProcessId::parse(&it.process));
        // A successor may hold the pool, and have yet to publish its own address.
        pool.contact().zip(holder).is_some_and(|(contact, holder)| {
            contact.protocol < protocol::VERSION && contact.pid == holder.pid()
        })
    }

    /// Renames the owner file to `next`. Returns false if the file no longer has this claim's name.
    pub fn pass_to(&self, next: &Self, pool: &Pool) -> io::Result<bool> {
        let (from, to) = (self.path(pool), next.path(pool));
        let renamed = files::if_present(fresh::retrying(&from, || fs::rename(&from, &to)))?;
        // NFS can report a rename as failed because its own first try succeeded.
        Ok(renamed.is_some() || fresh::exists(&to)?)
    }
}

pub fn folder(pool: &Pool) -> PathBuf {
    pool.private().join("owner")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_every_format_are_read_and_written_alike() {
        let names =
            ["0.free", "3.free.17", "1.7.1500.a_1_1", "2.0.60000.a_1_1.9f.17", "2.0.9.a_1_1..17"];
        let claims = names.map(|name| Claim::parse(name).unwrap());
        assert_eq!(claims.each_ref().map(Claim::name), names);
        assert_eq!(claims.map(|it| it.commits), [None, Some(17), None, Some(17), Some(17)]);
        assert!(["", "1", ".nfs0001", "1.free.x"].iter().all(|name| Claim::parse(name).is_none()));
    }
}
