//! What a submission takes with it: staged files, a snapshot, a container.
//!
//! All is read and checked first. Only [`Draft::freeze`] writes to the pool.

pub mod container;
mod project_files;
pub mod snapshot;
pub mod stage;

use scavenge_common::pool::{Pool, unwritable};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Submission;
use scavenge_common::seats::{Needs, WHOLE_GPU};
use scavenge_common::spec::{BatchSpec, Cells};
use scavenge_common::{fresh, tree};
use sha2::{Digest, Sha256};
use snapshot::Snapshot;
use stage::Stage;
use std::path::PathBuf;

pub struct Draft {
    pub submission: Submission,
    pub stages: Vec<Stage>,
    pub snapshot: Option<Snapshot>,
    /// Whether the inputs are meant as all that the batch has.
    pub lists_all: bool,
}

/// The paths that freezing has added to the pool.
pub struct Frozen(Vec<PathBuf>);

impl Draft {
    pub fn has_files(&self) -> bool {
        !self.stages.is_empty() || self.snapshot.is_some()
    }

    /// The most GPUs, CPUs and memory that any of the draft's tasks needs.
    pub fn greatest_needs(&self) -> Needs {
        let Submission { spec, inputs, .. } = &self.submission;
        let (columns, mut resources) =
            (&spec.options.resources.columns, spec.options.resources.clone());
        let rows = inputs.iter().take(if columns.is_empty() { 1 } else { usize::MAX });
        let own = |cells: Cells| {
            resources.needs = spec.options.resources.needs;
            resources.fill(cells);
            resources.needs
        };
        let greater = |one: Needs, other: Needs| Needs {
            // A task that names no number of GPUs takes a whole one where there is one.
            gpus: std::cmp::max_by_key(one.gpus, other.gpus, |gpus| gpus.unwrap_or(WHOLE_GPU)),
            cpus: one.cpus.max(other.cpus),
            memory: one.memory.max(other.memory),
            ..one
        };
        rows.filter_map(|row| columns.read(row).ok()).map(own).reduce(greater).unwrap_or_default()
    }

    /// The submission as it would be once frozen, as far as that decides what it means.
    pub fn as_frozen(&self, pool: &Pool) -> Submission {
        let mut submission = self.submission.clone();
        self.snapshot.iter().for_each(|it| it.point(pool, &mut submission.spec));
        name_snapshot(pool, &mut submission.spec);
        submission
    }

    pub fn freeze(self, pool: &Pool) -> Result<(Submission, Frozen), Problem> {
        let has_files = self.has_files();
        let (mut submission, mut frozen) = (self.submission, Frozen(Vec::new()));
        let spec = &mut submission.spec;
        if has_files {
            // A coordinator on another host may have deleted files that this host still has cached.
            fresh::ways_to([&*pool.staged(&spec.name), &pool.snapshots()]);
        }
        for stage in &self.stages {
            frozen.0.extend(stage.store(pool, &spec.name).inspect_err(|_| frozen.undo())?);
        }
        let mut origins = Vec::new();
        if let Some(snapshot) = self.snapshot {
            let made = snapshot.store(pool, spec).map_err(|error| unwritable(pool.root(), &error));
            frozen.0.extend(made.inspect_err(|_| frozen.undo())?);
            origins = snapshot.origins();
        }
        name_snapshot(pool, spec);
        if spec.recipe.container.is_some() {
            spec.attachments.binds = container::binds(&spec.recipe, &submission.inputs, origins);
        }
        Ok((submission, frozen))
    }
}

/// Tasks that are added from within a snapshot run in that snapshot too.
fn name_snapshot(pool: &Pool, spec: &mut BatchSpec) {
    let within = spec.recipe.folder.path().strip_prefix(pool.snapshots()).ok();
    spec.recipe.snapshot = within.and_then(|it| Some(it.iter().next()?.to_str()?.to_owned()));
}

impl Frozen {
    /// Deletes what was added, for a submission that was refused.
    pub fn undo(&self) {
        self.0.iter().for_each(|path| _ = tree::remove(path));
    }
}

/// The first 128 bits of a digest, in hexadecimal. That keeps the inputs that carry it short.
pub fn name_of(content: Sha256) -> String {
    hex::encode(&content.finalize()[..16])
}
