//! What a batch is: a recipe, and its options by subject.
//!
//! An option is declared once, as a field in its subject's file. The field's name is its flag and
//! its comment is its help. The same field is what is stored, and what [`flags`] compares.

mod columns;
mod dependencies;
mod execution;
pub mod flags;
mod links;
mod outputs;
mod recipe;
mod resources;
mod retries;
mod saving;
mod script;
mod stored;

pub use columns::{Cells, Columns, MOST_CLASSES, Setting};
pub use dependencies::{Condition, Dependencies, Dependency};
pub use execution::{Affinity, Execution};
pub use links::{Caps, Links, Previous};
pub use outputs::Outputs;
pub use recipe::{Attachments, Container, Recipe, redirect_search_paths};
pub use resources::{ResourceArgs, Resources};
pub use retries::Retries;
pub use saving::{CONTINUE, Checkpoint, Saving, SavingArgs};
pub use script::{JobOptions, JobSignal, Resubmission, Script};

use crate::environment::Environment;
use crate::ids::Name;
use crate::process_settings::ProcessSettings;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "stored::StoredSpec", into = "stored::StoredSpec")]
pub struct BatchSpec {
    pub name: Name,
    pub kind: Kind,
    pub recipe: Recipe,
    pub options: Options,
    pub links: Links,
    pub caps: Caps,
    pub attachments: Attachments,
    /// The variables of the command that submitted the batch. They may hold secrets.
    pub environment: Environment,
    /// The submitter's umask and `ulimit`s. Batches in pools before format 3 have none, and take
    /// the worker's.
    pub process_settings: Option<ProcessSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Command,
    /// The batch comes from `scavenge sbatch`. The recipe's command is then the script's name and
    /// arguments.
    JobScript(Box<Script>),
}

/// How a task is run. Tasks of one batch may differ in these, as each has those of the last
/// command that listed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    #[serde(flatten)]
    pub resources: Resources,
    #[serde(flatten)]
    pub retries: Retries,
    #[serde(flatten)]
    pub outputs: Outputs,
    #[serde(flatten)]
    pub saving: Saving,
    #[serde(flatten)]
    pub execution: Execution,
    #[serde(flatten)]
    pub home: Affinity,
}

/// The options whose change reaches attempts that are running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveOptions {
    pub timeout: Option<Duration>,
    pub keeps_checkpoint: bool,
}

impl BatchSpec {
    /// The spec of a plain command that waits for no other batch, and has no variables.
    pub fn new(name: Name, recipe: Recipe, options: Options) -> Self {
        let (links, caps, attachments, environment, process_settings) = Default::default();
        let kind = Kind::Command;
        Self {
            name,
            kind,
            recipe,
            options,
            links,
            caps,
            attachments,
            environment,
            process_settings,
        }
    }

    pub fn script(&self) -> Option<&Script> {
        match &self.kind {
            Kind::Command => None,
            Kind::JobScript(script) => Some(script),
        }
    }

    pub fn is_job_script(&self) -> bool {
        self.script().is_some()
    }

    /// The name of a job whose batch is named after its id.
    pub fn job_name(&self) -> Option<&Name> {
        self.script()?.alias.as_ref()
    }

    /// Whether tasks have their pilot's job id in place of their own.
    pub fn shows_pilots_id(&self) -> bool {
        self.options.execution.pilot_job_id || self.script().is_some_and(|it| it.shows_pilots_id)
    }

    /// Whether the batch is a job script that is told of its end, and so keeps its own checkpoints.
    pub fn saves_in_place(&self) -> bool {
        self.script().is_some_and(|script| script.options.signal.is_some())
    }

    /// What keeps the processes of a task with these `options` from being saved, if anything does.
    pub fn obstacle_to_saving(
        &self,
        Options { saving, execution, .. }: &Options,
    ) -> Option<&'static str> {
        let script = self.script().map(|it| &it.options);
        let obstacles = [
            (execution.gang.is_some(), "--gang"),
            (execution.warm, "--warm"),
            (execution.mps, "--mps"),
            (execution.race, "--race"),
            (self.recipe.container.is_some(), "--container"),
            (saving.rounds.is_some(), "--rounds"),
            (saving.until.is_some(), "--until"),
            (saving.keep_checkpoint, "--keep-checkpoint"),
            (self.saves_in_place(), "--signal"),
            (script.is_some_and(|it| it.runs_once), "--no-requeue"),
        ];
        obstacles.into_iter().find_map(|(is_there, option)| is_there.then_some(option))
    }

    /// Whether its tasks with these `options` write outside the pool, where each attempt takes over
    /// from the one before.
    pub fn works_in_place(&self, options: &Options) -> bool {
        !options.outputs.makes.is_empty() || self.is_job_script()
    }

    /// Makes the spec's paths lead into `snapshots`, after the pool has been moved or copied.
    pub fn follow_snapshot(&mut self, snapshots: &Path) {
        let Some(name) = self.recipe.snapshot.clone() else { return };
        let Some(old) = self.recipe.snapshot_root().map(Path::to_owned) else { return };
        let new = snapshots.join(name);
        let moved = |path: &Path| path.strip_prefix(&old).map_or(path.into(), |it| new.join(it));
        let Recipe { folder, command, variables, .. } = &mut self.recipe;
        for word in command.iter_mut().chain([folder]).chain(&mut self.attachments.binds) {
            if word.path().starts_with(&old) {
                *word = moved(word.path()).into();
            }
        }
        for variables in [variables, &mut self.environment] {
            redirect_search_paths(variables, |path| moved(&path));
        }
    }
}

impl Options {
    pub fn live(&self) -> LiveOptions {
        LiveOptions {
            timeout: self.resources.timeout,
            keeps_checkpoint: self.saving.keep_checkpoint,
        }
    }
}
