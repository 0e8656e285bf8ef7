//! An attempt's files: its output, checkpoint and scratch folders, its logs, and its `--makes`
//! paths.
//!
//! A [`Workspace`] is opened before the attempt's command starts, watched while it runs, and sealed
//! when its verdict has settled. Sealing makes durable what is to be kept, and discards the rest.
//! Nothing here starts a process, and the worker's loop never waits for a network file system,
//! which may hang.

mod folders;
mod freshness;
mod images;
mod inherit;
mod links;
mod log;
mod makes;
mod open;
mod previous;
mod recording;
mod result;
mod saves;
mod seal;
mod shortage;
mod space;
mod staged;
mod syncing;
mod watch;

pub use images::{Digests, Fit, Manifest, Start};
pub use log::Log;
pub use open::folders_failed;
pub use seal::Sealed;

use crate::machine::Work;
use folders::OwnFolders;
use freshness::Freshness;
use parking_lot::Mutex;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::output::SuspectFile;
use scavenge_common::pool::{Pool, Stream};
use scavenge_common::protocol::worker::Revision;
use scavenge_common::receipt::Item;
use scavenge_common::template::Values;
use scavenge_common::text::Text;
use space::Space;
use std::collections::BTreeMap;
use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

/// What the workspaces of one worker share.
pub struct Workspaces {
    pool: Pool,
    node_scratch: PathBuf,
    /// The worker's own umask, under which folders are made at first.
    umask: u32,
    /// Whether neither the pool nor the scratch folders are on a network file system.
    is_on_local_disks: bool,
    space: Arc<Space>,
    freshness: Freshness,
    /// The workspaces of quick successes, whose folders the next attempt may take if they are
    /// untouched.
    reusable: Mutex<VecDeque<Arc<Workspace>>>,
    /// The batches whose last task left its output empty, though there was space for it.
    silent_batches: Mutex<BTreeSet<BatchId>>,
    /// The files that each batch's `--setup` named, as they were when it ran.
    setup_files: Mutex<BTreeMap<(BatchId, Revision), Vec<Item>>>,
}

pub struct Workspace {
    shared: Arc<Workspaces>,
    work: Arc<Work>,
    paths: Paths,
    folders: OwnFolders,
    notes: Mutex<Notes>,
}

/// Where an attempt finds its files.
pub struct Paths {
    pub output: PathBuf,
    pub checkpoint: PathBuf,
    pub scratch: PathBuf,
    /// The result of the task before this one in a pipeline.
    pub previous: Option<PathBuf>,
    /// The task's `--makes` paths.
    pub made: Vec<PathBuf>,
    /// The logs of the attempt's standard output and its standard error.
    pub logs: [Text; 2],
}

/// What opening and watching a workspace have shown, for sealing it.
#[derive(Default)]
struct Notes {
    /// A digest of the saves that the attempt started from, if it inherits folders.
    inherited: Option<u64>,
    /// Whether the attempt inherits folders, and they hold no save.
    found_no_save: bool,
    /// The output files that the attempt wrote to during a disk shortage, with no sign that it
    /// noticed.
    suspect_files: Vec<SuspectFile>,
    /// Whether the command ended too soon for a trial write of its own.
    was_brief: bool,
    /// It ended in a run of silent tasks, so nobody has looked at its output yet.
    is_uninspected: bool,
    /// Whether a later job may make what is missing at the `--makes` paths.
    has_successor: bool,
    restored: Option<images::Restored>,
    /// Whether the command has run out of memory.
    is_short_of_memory: bool,
}

impl Workspaces {
    pub fn new(pool: Pool, node_scratch: PathBuf, umask: u32) -> Arc<Self> {
        let (freshness, reusable, silent_batches, setup_files) = Default::default();
        let space = Space::of(pool.clone());
        let is_on_local_disks = [pool.root(), &node_scratch].into_iter().all(crate::node::is_local);
        Arc::new(Self {
            pool,
            node_scratch,
            umask,
            is_on_local_disks,
            space,
            freshness,
            reusable,
            silent_batches,
            setup_files,
        })
    }

    /// Makes a workspace for `work`, which touches no file until it is opened.
    pub fn workspace(self: &Arc<Self>, work: Arc<Work>) -> Arc<Workspace> {
        let (paths, (folders, notes)) = (self.paths(&work), Default::default());
        Arc::new(Workspace { shared: self.clone(), work, paths, folders, notes })
    }

    fn paths(&self, work @ Work { assignment, spec }: &Work) -> Paths {
        let (pool, attempt) = (&self.pool, assignment.attempt);
        let (task, generation) = (attempt.task, assignment.folders.current);
        let name = format!("{}.{}.{}.{}", task.batch.0, task.number, attempt.number, attempt.rank);
        let scratch = self.node_scratch.join(name);
        let link = spec.links.after_each.as_ref().zip(assignment.previous);
        Paths {
            output: match work.leads() {
                true => pool.output(task, generation),
                false => scratch.join("output"),
            },
            checkpoint: pool.checkpoint(task, generation),
            scratch,
            made: scavenge_common::makes::paths(
                &spec.options.outputs.makes,
                &spec.recipe,
                &assignment.input,
                task.number,
            ),
            previous: link.map(|(link, number)| pool.result(&link.batch, number)),
            logs: [Stream::Out, Stream::Err].map(|it| pool.log(&spec.name, attempt, it).into()),
        }
    }

    /// The log of what a batch needs prepared on that node.
    pub fn setup_log(&self, batch: &Name, node: &str) -> Text {
        self.pool.setup_log(batch, node).into()
    }

    /// Lets this host see what others have written for `work`.
    pub async fn refresh(&self, work: &Work) {
        self.freshness.ensure(&self.pool, work).await;
    }
}

impl Workspace {
    pub fn work(&self) -> &Work {
        &self.work
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn note_successor(&self) {
        self.notes.lock().has_successor = true;
    }
}

impl Paths {
    pub fn values<'a>(&'a self, Work { assignment, .. }: &'a Work) -> Values<'a> {
        let first = Values::of(&assignment.input, assignment.attempt.task.number);
        Values {
            round: assignment.round,
            output: &self.output,
            checkpoint: &self.checkpoint,
            previous: self.previous.as_deref(),
            ..first
        }
    }
}
