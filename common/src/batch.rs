//! A batch: a command and its options.

use crate::environment::Environment;
use crate::ids::Name;
use crate::seats::Needs;
use crate::text::{Text, command_line};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchSpec {
    pub name: Name,
    pub recipe: Recipe,
    pub limits: Limits,
    /// The submitter's variables. They may hold secrets.
    pub environment: Environment,
}

/// What decides a task's result. A change makes it different work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub command: Vec<Text>,
    pub shell: bool,
    pub no_placeholders: bool,
    pub folder: Text,
    /// From `--env`.
    pub variables: Environment,
    pub setup: Option<Text>,
    /// The SHA-256 of the script that the command runs.
    pub script_digest: Option<String>,
}

/// How tasks are run. Running the same work again updates these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub needs: Needs,
    pub retries: u32,
    /// Zero never pauses the batch.
    pub max_failures: Option<u32>,
    pub timeout: Option<Duration>,
    pub estimate: Option<Duration>,
    pub priority: i32,
    pub require: Vec<Text>,
    pub fleet: Option<Name>,
    /// Whether the worker of `run --local`, which may be on a login node, may run it too.
    pub local: bool,
    pub checkpoint: Option<Checkpoint>,
    pub rounds: Option<u32>,
    pub until: Option<Text>,
    pub warm: bool,
    pub mps: bool,
    /// How many members an attempt has.
    pub gang: Option<u32>,
}

/// How a task that can save its state is asked to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub signal: i32,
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
    /// The oldest [`EDITION`](crate::protocol::EDITION) of worker that runs it as it is meant.
    pub fn edition(&self) -> u16 {
        let limits = &self.limits;
        u16::from(limits.warm || limits.mps || limits.gang.is_some())
    }
}

impl Limits {
    /// How many seats an attempt holds.
    pub fn members(&self) -> u32 {
        self.gang.unwrap_or(1)
    }

    /// Whether an attempt inherits the folders of the one before.
    pub fn resumes(&self) -> bool {
        self.checkpoint.is_some() || self.rounds.is_some() || self.until.is_some()
    }
}

impl Recipe {
    /// What differs in `new`, a line each. Values of variables are never shown.
    pub fn differences(&self, new: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut compare = |what: &str, show: fn(&Self) -> Text| {
            if show(self) != show(new) {
                lines.push(format!("{what} was: {}", show(self)));
                lines.push(format!("{what} now: {}", show(new)));
            }
        };
        compare("command", |recipe| command_line(&recipe.command));
        compare("--shell", |recipe| recipe.shell.to_string().into());
        compare("--no-placeholders", |recipe| recipe.no_placeholders.to_string().into());
        compare("folder", |recipe| recipe.folder.clone());
        compare("--setup", |recipe| recipe.setup.clone().unwrap_or("(none)".into()));
        let changed = self.variables.differing(&new.variables);
        lines.extend(changed.iter().map(|name| format!("--env {name} differs")));
        if self.script_digest != new.script_digest && self.command == new.command {
            lines.push("the script's content has changed".to_owned());
        }
        lines
    }
}
