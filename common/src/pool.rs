//! The pool's folder: where everything lives, and how it is found and made.

use crate::files::{self, if_present};
use crate::ids::{AttemptId, JobId, Name, TaskId};
use crate::key::{self, Key};
use crate::problem::Problem;
use crate::time::Timestamp;
use crate::tree;
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The version of the layout and of the records in the store.
pub const FORMAT: u32 = 3;
pub const DEFAULT_NAME: &str = "scavenge-pool";
/// The name of the owner file in a pool that has never had a coordinator.
const FIRST_OWNER_FILE: &str = "0.free";

#[derive(Clone, Debug)]
pub struct Pool {
    root: PathBuf,
    id: String,
    format: u32,
}

/// `private/pool.json`
#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    #[serde(default)]
    id: String,
}

/// `coordinator.json`: how to reach the coordinator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub host: String,
    pub pid: u32,
    pub addresses: Vec<String>,
    pub lease_ms: u64,
    pub started: Timestamp,
    /// Its [`EDITION`](crate::protocol::EDITION).
    #[serde(default)]
    pub edition: u16,
}

impl Contact {
    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

impl Pool {
    /// With fewer bytes than this to spare, the pool counts as full.
    pub const WORKING_ROOM: usize = 256 << 10;

    /// The nearest pool of this user's in `folder` or above it.
    pub fn nearest(folder: &Path) -> Option<PathBuf> {
        let user = nix::unistd::geteuid().as_raw();
        let ours = |path: &PathBuf| fs::metadata(path).is_ok_and(|m| m.is_dir() && m.uid() == user);
        folder.ancestors().map(|above| above.join(DEFAULT_NAME)).find(ours)
    }

    /// `None` if there is no pool at `path`.
    pub fn open(path: &Path) -> Result<Option<Self>, Problem> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Problem::pool(
                format!("cannot read the pool {}: {cause}", path.display()),
                "a pool belongs to the user who made it; name one of yours with --pool DIR",
            )
        };
        let text = if_present(fs::read(path.join("private/pool.json")));
        let Some(text) = text.map_err(|error| unreadable(&error))? else { return Ok(None) };
        let Identity { format, id } = serde_json::from_slice(&text).map_err(|e| unreadable(&e))?;
        if format > FORMAT {
            return Err(Problem::pool(
                format!(
                    "the pool {} has format {format}, and this scavenge reads up to {FORMAT}",
                    path.display()
                ),
                "upgrade scavenge; the pool has not been touched",
            ));
        }
        Ok(Some(Self {
            root: path.canonicalize().map_err(|error| unreadable(&error))?,
            id,
            format,
        }))
    }

    /// Keeps older releases away, before a record that they would misread goes in.
    pub fn raise_format(&self, format: u32) -> io::Result<()> {
        // Another program may have raised it further since it was opened.
        let is_there = |pool: &Self| pool.format >= format;
        if is_there(self) || Self::open(&self.root).ok().flatten().as_ref().is_some_and(is_there) {
            return Ok(());
        }
        let identity = Identity { format, id: self.id.clone() };
        files::write_whole(&self.private().join("pool.json"), &serde_json::to_vec(&identity)?)
    }

    /// Makes a pool at `path`. Of several commands that race to, one wins and all use its pool.
    pub fn create(path: &Path) -> Result<Self, Problem> {
        let ours = ["results", "work", "logs", "pilots"];
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let mut names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let raced = || path.join("private").exists();
        // `remove` deletes from results/ and logs/, so those must not be the user's own.
        if let Some(name) = names.find(|name| ours.contains(&name.as_str()))
            && !raced()
        {
            return Err(Problem::usage(
                format!("{} is not a pool, and already holds {name}/", path.display()),
                "give --pool a new or empty folder",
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
            DirBuilder::new().mode(0o700).create(private.join(folder))?;
        }
        let identity = Identity { format: FORMAT, id: format!("{:08x}", fastrand::u32(..)) };
        files::write_new(&private.join("pool.json"), &serde_json::to_vec(&identity)?)?;
        files::write_new(&private.join("key.pem"), key::generate()?.as_bytes())?;
        files::write_new(&private.join("owner").join(FIRST_OWNER_FILE), b"")?;
        files::sync(&private.join("owner"))?;
        files::sync(private)
    }

    /// Writes and removes `bytes`, to learn whether the pool takes them.
    pub fn probe(&self, bytes: usize) -> io::Result<()> {
        let path = files::sibling(&self.key_file());
        // Zeros would cost nothing on a file system that compresses.
        let mut noise = vec![0; bytes];
        fastrand::fill(&mut noise);
        let written = files::write_new(&path, &noise);
        let _ = fs::remove_file(&path);
        written
    }

    /// Whether the disk or the quota has too little left to work with.
    pub fn is_full(&self) -> bool {
        self.lacks_room_for(Self::WORKING_ROOM)
    }

    pub fn lacks_room_for(&self, bytes: usize) -> bool {
        self.probe(bytes).is_err_and(|error| files::means_full(&error))
    }

    pub fn contact(&self) -> Option<Contact> {
        serde_json::from_slice(&fs::read(self.contact_file()).ok()?).ok()
    }

    pub fn publish(&self, contact: &Contact) -> io::Result<()> {
        files::write_whole(&self.contact_file(), &serde_json::to_vec_pretty(contact)?)
    }

    /// A file and not a record, so that workers can tell with no coordinator to ask.
    pub fn is_stopped(&self) -> bool {
        self.root.join("stopped").exists()
    }

    pub fn set_stopped(&self, stopped: bool) -> io::Result<()> {
        let marker = self.root.join("stopped");
        if stopped {
            fs::write(marker, "")?;
        } else if if_present(fs::remove_file(marker))?.is_none() {
            return Ok(());
        }
        files::sync(&self.root)
    }

    pub fn was_deleted(&self) -> bool {
        self.key_file().try_exists().is_ok_and(|exists| !exists)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Tells this pool's Slurm jobs from those of others.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Holds the key, the store and the inbox. Only the user can enter it.
    pub fn private(&self) -> PathBuf {
        self.root.join("private")
    }

    pub fn key(&self) -> Result<Key, Problem> {
        Key::read(&self.key_file())
    }

    pub fn key_file(&self) -> PathBuf {
        self.private().join("key.pem")
    }

    pub fn contact_file(&self) -> PathBuf {
        self.root.join("coordinator.json")
    }

    pub fn coordinator_log(&self) -> PathBuf {
        self.root.join("coordinator.log")
    }

    pub fn local_worker_log(&self) -> PathBuf {
        self.root.join("worker.log")
    }

    pub fn pilot_logs(&self) -> PathBuf {
        self.root.join("pilots")
    }

    pub fn pilot_log(&self, job: JobId) -> PathBuf {
        self.pilot_logs().join(format!("{job}.log"))
    }

    pub fn results(&self, batch: &Name) -> PathBuf {
        self.root.join("results").join(batch.as_str())
    }

    pub fn result(&self, batch: &Name, number: u32) -> PathBuf {
        self.results(batch).join(number.to_string())
    }

    pub fn logs(&self, batch: &Name) -> PathBuf {
        self.root.join("logs").join(batch.as_str())
    }

    pub fn log(&self, batch: &Name, attempt: AttemptId, stream: Stream) -> PathBuf {
        let ending = if stream == Stream::Out { "out" } else { "err" };
        let rank = if attempt.rank > 0 { format!(".rank{}", attempt.rank) } else { String::new() };
        self.logs(batch).join(format!("{}.{}{rank}.{ending}", attempt.task.number, attempt.number))
    }

    pub fn setup_log(&self, batch: &Name, node: &str) -> PathBuf {
        self.logs(batch).join(format!("setup.{}.log", Name::nearest(node, "node")))
    }

    /// Holds a batch's staged files, each named by its digest. Batches share one by hard links.
    pub fn staged(&self, batch: &Name) -> PathBuf {
        self.private().join("staged").join(batch.as_str())
    }

    pub fn snapshots(&self) -> PathBuf {
        self.private().join("snapshots")
    }

    /// Holds the folders of unfinished tasks. Their names start with the batch's id and a dot.
    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn output(&self, task: TaskId, generation: u32) -> PathBuf {
        self.work().join(format!("{}.{}.{generation}.out", task.batch.0, task.number))
    }

    pub fn checkpoint(&self, task: TaskId, generation: u32) -> PathBuf {
        self.output(task, generation).with_extension("checkpoint")
    }

    /// Where a checkpoint is copied to before it is whole.
    pub fn checkpoint_draft(&self, task: TaskId, generation: u32) -> PathBuf {
        self.output(task, generation).with_extension("draft")
    }

    /// Deletes one generation of a task's folders.
    pub fn discard(&self, task: TaskId, generation: u32) -> io::Result<()> {
        let folders = [Self::checkpoint, Self::checkpoint_draft, Self::output];
        let removals = folders.map(|folder| tree::remove(&folder(self, task, generation)));
        removals.into_iter().collect()
    }
}

pub fn unwritable(pool: &Path, error: &io::Error) -> Problem {
    let hint = if files::means_full(error) {
        "free some space or quota there"
    } else {
        "name a folder that you can write to, on the shared file system, with --pool DIR"
    };
    Problem::pool(format!("cannot write to the pool {}: {error}", pool.display()), hint)
}
