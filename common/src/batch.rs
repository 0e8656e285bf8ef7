//! A batch: a command and its options.

use crate::columns::{Cells, Columns};
use crate::environment::Environment;
use crate::ids::Name;
use crate::process_settings::ProcessSettings;
use crate::script::{JobOptions, Script};
use crate::seats::Needs;
use crate::text::{Text, command_line};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchSpec {
    pub name: Name,
    pub recipe: Recipe,
    pub limits: Limits,
    /// The submitter's variables. They may hold secrets.
    pub environment: Environment,
    /// The submitter's. Batches in pools before format 3 have none, and take the worker's.
    #[serde(rename = "inheritance", default)]
    pub process_settings: Option<ProcessSettings>,
    /// From `scavenge sbatch`. The recipe's command is then its name and its arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Box<Script>>,
}

/// What decides a task's result. A change makes it different work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub command: Vec<Text>,
    pub shell: bool,
    pub no_placeholders: bool,
    /// Each input is a line of bash, and there is no command.
    pub runs_its_input: bool,
    pub folder: Text,
    /// From `--env`.
    pub variables: Environment,
    /// Whether their values take placeholders.
    pub fills_variables: bool,
    pub setup: Option<Text>,
    /// A digest of the script that the command runs. That of a job script leaves out its directives.
    pub script_digest: Option<String>,
    /// The name of the snapshot that `folder` is in.
    pub snapshot: Option<String>,
    pub container: Option<Container>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub image: Text,
    /// The size and time of an image file, which is too large to read at each submission.
    pub stamp: String,
}

impl Container {
    pub const RUNTIMES: [&str; 2] = ["apptainer", "singularity"];
}

/// How tasks are run. Running the same work again updates these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub needs: Needs,
    /// Those that each row has its own value of.
    pub columns: Columns,
    pub retries: u32,
    /// The exit codes that are not worth a retry.
    pub no_retry_on: Vec<i32>,
    /// Zero never pauses the batch.
    pub max_failures: Option<u32>,
    pub timeout: Option<Duration>,
    pub estimate: Option<Duration>,
    pub priority: i32,
    pub require: Vec<Text>,
    /// The outputs that it writes in place.
    pub makes: Vec<Text>,
    pub fleet: Option<Name>,
    /// Whether the worker of `run --local`, which may be on a login node, may run it too.
    pub local: bool,
    pub checkpoint: Option<Checkpoint>,
    /// Whether the checkpoint folder is published with the output.
    pub keeps_checkpoint: bool,
    pub rounds: Option<u32>,
    pub until: Option<Text>,
    /// It goes on from a checkpoint that it saved under earlier options.
    pub has_old_checkpoint: bool,
    pub warm: bool,
    pub mps: bool,
    /// Idle seats may run a second copy of a running task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub races: bool,
    /// How many members an attempt has.
    pub gang: Option<u32>,
    /// The batches that must be done first.
    pub after: Vec<Name>,
    /// The batches that must have ended first, well or badly.
    pub after_any: Vec<Name>,
    pub after_each: Option<Previous>,
    pub max_running: Option<u32>,
    /// A line of bash, for when the batch ends or needs a person.
    pub notify: Option<Text>,
    /// Whether any of its tasks has staged files.
    pub stages: bool,
    /// The folders that hold its inputs, for a container to see.
    pub binds: Vec<Text>,
    /// Set if its batch has a script.
    pub job: Option<JobOptions>,
}

/// The step before a batch in a pipeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previous {
    pub batch: Name,
    /// Whether each of its inputs, later ones too, is one of this batch's.
    pub gives_inputs: bool,
}

/// The limits whose change reaches attempts that are running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveLimits {
    pub timeout: Option<Duration>,
    pub keeps_checkpoint: bool,
}

/// How a task that can save its state is asked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    /// With none, the warning's file alone tells it.
    pub signal: Option<i32>,
    pub grace: Duration,
    pub slice: Option<Duration>,
}

impl Checkpoint {
    /// How long before the end of a worker that lives for `lifetime` the warning comes.
    pub fn lead(&self, lifetime: Duration) -> Duration {
        self.grace.min(lifetime / 3)
    }
}

impl BatchSpec {
    /// For a pool that has been moved or copied: makes its paths lead into these `snapshots`.
    pub fn follow_snapshot(&mut self, snapshots: &Path) {
        let Some(name) = self.recipe.snapshot.clone() else { return };
        let mut above = self.recipe.folder.path().ancestors();
        let Some(old) = above.find(|it| it.ends_with(&name)).map(Path::to_owned) else { return };
        let new = snapshots.join(name);
        let moved = |path: &Path| path.strip_prefix(&old).map_or(path.into(), |it| new.join(it));
        let Recipe { folder, command, variables, .. } = &mut self.recipe;
        for word in command.iter_mut().chain([folder]).chain(&mut self.limits.binds) {
            if word.path().starts_with(&old) {
                *word = moved(word.path()).into();
            }
        }
        for variables in [variables, &mut self.environment] {
            redirect_search_paths(variables, |path| moved(&path));
        }
    }
}

/// Changes the folders in which programs and modules are looked for.
pub fn redirect_search_paths(variables: &mut Environment, redirect: impl Fn(PathBuf) -> PathBuf) {
    for name in ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH"] {
        let Some(list) = variables.get(name) else { continue };
        let moved = std::env::split_paths(list.os()).map(&redirect);
        std::env::join_paths(moved).into_iter().for_each(|list| variables.set(name, list));
    }
}

impl Limits {
    /// Beside `until`, the number of rounds is only a cap.
    pub fn fixed_rounds(&self) -> Option<u32> {
        self.rounds.filter(|_| self.until.is_none())
    }

    pub fn live_limits(&self) -> LiveLimits {
        LiveLimits { timeout: self.timeout, keeps_checkpoint: self.keeps_checkpoint }
    }

    /// How many seats an attempt holds.
    pub fn members(&self) -> u32 {
        self.gang.unwrap_or(1)
    }

    /// Whether an attempt inherits the folders of the one before.
    pub fn resumes(&self) -> bool {
        self.checkpoint.is_some()
            || self.rounds.is_some()
            || self.until.is_some()
            || self.has_old_checkpoint
    }

    /// Whether it writes outside the pool, where each attempt takes over from the one before.
    pub fn works_in_place(&self) -> bool {
        !self.makes.is_empty() || self.job.is_some()
    }

    /// Whether each attempt has only folders of its own, and needs nothing but one seat.
    pub fn attempts_are_independent(&self) -> bool {
        !self.resumes()
            && !self.works_in_place()
            && self.gang.is_none()
            && self.max_running.is_none()
    }

    /// Whether it is a job script that is told of its end, and so keeps its own checkpoints.
    pub fn saves_in_place(&self) -> bool {
        self.job.is_some_and(|job| job.signal.is_some())
    }

    /// Takes the values that `cells` has.
    pub fn fill(&mut self, cells: Cells) {
        let needs = &mut self.needs;
        (needs.gpus, needs.cpus) = (cells.gpus.or(needs.gpus), cells.cpus.or(needs.cpus));
        needs.memory = cells.memory.or(needs.memory);
        self.timeout = cells.timeout.or(self.timeout);
        self.estimate = cells.estimate.or(self.estimate);
        self.priority = cells.priority.unwrap_or(self.priority);
    }

    /// The batches that its own waits for, in any way.
    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.after.iter().chain(&self.after_any).chain(self.after_each.iter().map(|it| &it.batch))
    }

    /// With those of `batch` for the limits that only a whole batch can have.
    pub fn within(self, batch: &Self) -> Self {
        let Self { after, after_any, after_each, notify, binds, .. } = batch.clone();
        let Self { max_running, max_failures, stages, .. } = *batch;
        Self {
            after,
            after_any,
            after_each,
            notify,
            binds,
            max_running,
            max_failures,
            stages,
            ..self
        }
    }
}

impl Recipe {
    /// What differs in `new`, a line each. Values of variables are never shown.
    pub fn differences(&self, new: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        match (&self.snapshot, &new.snapshot) {
            (Some(old), Some(now)) if old != now => {
                lines.push("the snapshot's content has changed".to_owned())
            }
            (Some(_), None) | (None, Some(_)) => {
                lines.push("only one of them has a --snapshot".to_owned())
            }
            _ => {}
        }
        let mut compare = |what: &str, show: fn(&Self) -> Text| {
            let (was, now) = (self.thawed(show(self)), new.thawed(show(new)));
            if was != now {
                lines.push(format!("{what} was: {was}"));
                lines.push(format!("{what} now: {now}"));
            }
        };
        compare("command", |recipe| command_line(&recipe.command));
        compare("--commands", |recipe| recipe.runs_its_input.to_string().into());
        compare("--shell", |recipe| recipe.shell.to_string().into());
        compare("--no-placeholders", |recipe| recipe.no_placeholders.to_string().into());
        compare("--env-placeholders", |recipe| recipe.fills_variables.to_string().into());
        compare("folder", |recipe| recipe.folder.clone());
        compare("--setup", |recipe| recipe.setup.clone().unwrap_or("(none)".into()));
        compare("--container", |recipe| match &recipe.container {
            Some(Container { image, stamp }) => format!("{image} {stamp}").trim_end().into(),
            None => "(none)".into(),
        });
        let changed = self.variables.differing(&new.variables);
        lines.extend(changed.iter().map(|name| format!("--env {name} differs")));
        if self.script_digest != new.script_digest && self.command == new.command {
            lines.push("the script's content has changed".to_owned());
        }
        lines
    }

    /// `text` without the snapshot's name, which changes with any file in it.
    fn thawed(&self, text: Text) -> Text {
        self.snapshot.as_ref().map_or(text.clone(), |name| text.lossy().replace(name, "…").into())
    }
}
