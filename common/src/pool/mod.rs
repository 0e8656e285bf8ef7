//! The pool's folder: how it is found, made and mended.

mod crash;
mod identity;
pub mod images;
pub mod kept;
mod layout;
mod space;

pub use crash::Crash;
pub use identity::Identity;
pub use layout::Stream;

use crate::files::{self, if_present};
use crate::key::Key;
use crate::problem::Problem;
use crate::process::{host_name, own_program};
use crate::text::Text;
use crate::time::Timestamp;
use crate::{fresh, protocol, tree};
use identity::Location;
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The version of the layout and of the records in the store.
pub const FORMAT: u32 = 7;
pub const DEFAULT_NAME: &str = "scavenge-pool";
/// The name of the owner file in a pool that has never had a coordinator.
const FIRST_OWNER_FILE: &str = "0.free";

#[derive(Clone, Debug)]
pub struct Pool {
    root: PathBuf,
    /// What `pool.json` should say.
    identity: Identity,
    is_new_copy: bool,
}

/// `coordinator.json`: how to reach the coordinator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub host: String,
    pub pid: u32,
    pub addresses: Vec<String>,
    pub lease_ms: u64,
    pub started: Timestamp,
    /// The coordinator's protocol version. A coordinator of version 1 does not write this field.
    #[serde(default)]
    pub protocol: u16,
    /// The path of the coordinator's program.
    #[serde(default)]
    pub program: Text,
    /// The pool that the coordinator serves. A copy of the pool has this file too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Identity>,
}

impl Contact {
    /// Describes this process, as a coordinator that listens at these `addresses`.
    pub fn of_this_process(addresses: Vec<String>, lease: Duration, pool: &Pool) -> Self {
        Self {
            host: host_name(),
            pid: std::process::id(),
            addresses,
            lease_ms: lease.as_millis().try_into().unwrap_or(u64::MAX),
            started: Timestamp::now(),
            protocol: protocol::VERSION,
            program: own_program().unwrap_or_default().into(),
            pool: Some(pool.identity.clone()),
        }
    }

    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }
}

impl Pool {
    /// The nearest pool of this user's in `folder` or above it.
    pub fn nearest(folder: &Path) -> Option<PathBuf> {
        let user = nix::unistd::geteuid().as_raw();
        let ours = |path: &PathBuf| fs::metadata(path).is_ok_and(|m| m.is_dir() && m.uid() == user);
        folder.ancestors().map(|above| above.join(DEFAULT_NAME)).find(ours)
    }

    /// Whether `folder` is a pool, of any user's that this one may read.
    pub fn is_at(folder: &Path) -> bool {
        Identity::file(folder).exists()
    }

    /// Opens the pool at `path`. `None` if there is no pool there.
    pub fn open(path: &Path) -> Result<Option<Self>, Problem> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Problem::pool(
                format!("cannot read the pool {}: {cause}", path.display()),
                "a pool belongs to the user who made it; name one of yours with --pool DIR",
            )
        };
        let stored = match Identity::read(path) {
            Ok(identity) => Some(identity),
            Err(error) if error.raw_os_error().is_some() && error.kind() != ErrorKind::NotFound => {
                return Err(unreadable(&error));
            }
            // A purge has taken `pool.json`, or it is damaged.
            Err(_) if was_a_pool(path) => read_contact(path).and_then(|contact| contact.pool),
            Err(_) => return Ok(None),
        };
        if let Some(Identity { format, .. }) = stored.as_ref().filter(|it| it.format > FORMAT) {
            return Err(Problem::pool(
                format!(
                    "the pool {} has format {format}, and this scavenge reads up to {FORMAT}",
                    path.display()
                ),
                "upgrade scavenge; the pool has not been touched",
            ));
        }
        let root = path.canonicalize().map_err(|error| unreadable(&error))?;
        let here =
            Location::of(&root, &root.join("private")).map_err(|error| unreadable(&error))?;
        let is_new_copy = stored.as_ref().is_some_and(|it| it.is_in_a_copy(&root, &here));
        let id = match stored {
            Some(stored) if is_new_copy => here.id_after(&stored.id),
            Some(stored) => stored.id,
            None => here.id_after(""),
        };
        let identity = Identity { format: FORMAT, id, home: Some(here) };
        Ok(Some(Self { root, identity, is_new_copy }))
    }

    /// Raises the stored format, to keep older releases away before a record that they would
    /// misread goes in.
    pub fn raise_format(&self) -> io::Result<()> {
        match Identity::read(&self.root) {
            Ok(stored) if stored.format < FORMAT => {
                self.record(&Identity { format: FORMAT, ..stored })
            }
            _ => Ok(()),
        }
    }

    fn record(&self, identity: &Identity) -> io::Result<()> {
        files::write_whole(&Identity::file(&self.root), &serde_json::to_vec(identity)?)
    }

    /// Makes again what a purge has taken, and brings `pool.json` up to date, which raises its
    /// format. Only the pool's owner may call this.
    pub fn mend(&self, key: &Key) -> io::Result<()> {
        if Key::read(&self.key_file()).ok().is_none_or(|stored| self.is_new_copy && stored != *key)
        {
            files::write_whole(&self.key_file(), key.pem())?;
        }
        if !self.inbox().exists() {
            files::make_private_folder(&self.inbox())?;
        }
        let is_right = |stored: Identity| stored == self.identity || stored.format > FORMAT;
        if !Identity::read(&self.root).is_ok_and(is_right) {
            self.record(&self.identity)?;
        }
        Ok(())
    }

    /// Whether this is a copy of another pool, whose key and workers it has still to give up.
    pub fn is_new_copy(&self) -> bool {
        self.is_new_copy
    }

    /// Makes a pool at `path`. Of several commands that race to, one wins and all use its pool.
    pub fn create(path: &Path) -> Result<Self, Problem> {
        let ours = ["results", "work", "logs", "pilots", "kept"];
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let mut names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let raced = || fresh::exists(&path.join("private")).unwrap_or(false);
        // `remove` deletes from results/ and logs/, so those must not be the user's own.
        if let Some(name) = names.find(|name| ours.contains(&name.as_str()))
            && !raced()
        {
            return Err(Problem::usage(
                format!("{} is not a pool, and already holds {name}/", path.display()),
                "give --pool a new or empty folder; if this was a pool, and its private/ has been \
                 purged, results/ still holds what was computed",
            ));
        }
        let draft = files::sibling(&path.join("private"));
        let made = Self::draft(&draft).and_then(|()| fs::rename(&draft, path.join("private")));
        let _ = tree::remove(&draft);
        let made = made.and_then(|()| files::sync(path));
        match (Self::open(path), made) {
            (Ok(Some(pool)), _) => Ok(pool),
            (_, Err(error)) => Err(unwritable(path, &error)),
            (other, Ok(())) => {
                other?.ok_or_else(|| unwritable(path, &io::ErrorKind::NotFound.into()))
            }
        }
    }

    fn draft(private: &Path) -> io::Result<()> {
        private.parent().map_or(Ok(()), fs::create_dir_all)?;
        for folder in ["", "owner", "inbox"] {
            files::make_private_folder(&private.join(folder))?;
        }
        let home = Location::of(&private.with_file_name("").canonicalize()?, private)?;
        let id = format!("{:08x}", fastrand::u32(..));
        let identity = Identity { format: FORMAT, id, home: Some(home) };
        files::write_new(&private.join("pool.json"), &serde_json::to_vec(&identity)?)?;
        files::write_new(&private.join("key.pem"), Key::generate()?.pem())?;
        files::write_new(&private.join("owner").join(FIRST_OWNER_FILE), b"")?;
        files::sync(&private.join("owner"))?;
        files::sync(private)
    }

    pub fn contact(&self) -> Option<Contact> {
        let is_ours = |it: &Contact| {
            it.pool.as_ref().map_or(!self.is_new_copy, |it| self.identity.is_served_by(it))
        };
        read_contact(&self.root).filter(is_ours)
    }

    pub fn publish(&self, contact: &Contact) -> io::Result<()> {
        files::write_whole(&self.contact_file(), &serde_json::to_vec_pretty(contact)?)
    }

    /// Whether the pool is stopped. A file says so, and not a record, so that workers can tell with
    /// no coordinator to ask.
    pub fn is_stopped(&self) -> bool {
        fresh::exists(&self.root.join("stopped")).unwrap_or(false)
    }

    pub fn set_stopped(&self, stopped: bool) -> io::Result<()> {
        let marker = self.root.join("stopped");
        fresh::folder(&self.root);
        if stopped {
            fs::write(marker, "")?;
        } else if if_present(fs::remove_file(marker))?.is_none() {
            return Ok(());
        }
        files::sync(&self.root)
    }

    pub fn was_deleted(&self) -> bool {
        fresh::ways_to([self.root()]);
        fresh::exists(&self.private()).is_ok_and(|exists| !exists)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The pool's id, which tells its jobs from those of other pools.
    pub fn id(&self) -> &str {
        &self.identity.id
    }

    pub fn key(&self) -> Result<Key, Problem> {
        Key::read(&self.key_file())
    }
}

fn read_contact(root: &Path) -> Option<Contact> {
    serde_json::from_slice(&fresh::read(&root.join("coordinator.json")).ok()?).ok()
}

/// Whether `private/` holds anything that only a pool has.
fn was_a_pool(root: &Path) -> bool {
    let is_ours = |name: &str| match name.split_once('.') {
        Some(("store" | "ledger", epoch)) => epoch.parse::<u64>().is_ok(),
        _ => name == "owner",
    };
    let mut entries = fs::read_dir(root.join("private")).into_iter().flatten().flatten();
    entries.any(|entry| is_ours(&entry.file_name().to_string_lossy()))
}

pub fn unwritable(pool: &Path, error: &io::Error) -> Problem {
    let hint = if files::means_full(error) {
        "free some space or quota there"
    } else {
        "name a folder that you can write to, on the shared file system, with --pool DIR"
    };
    Problem::pool(format!("cannot write to the pool {}: {error}", pool.display()), hint)
}
