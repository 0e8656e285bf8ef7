//! What a batch's tasks compute.

use crate::environment::Environment;
use crate::text::{Text, command_line};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// What decides a task's result. A change makes it different work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub command: Vec<Text>,
    pub shell: bool,
    pub no_placeholders: bool,
    /// Whether each input is a line of bash, in which case there is no command.
    pub runs_its_input: bool,
    pub folder: Text,
    /// The variables that `--env` gives.
    pub variables: Environment,
    /// Whether the values of `variables` have placeholders, and not braces of their own.
    pub fills_variables: bool,
    pub setup: Option<Text>,
    /// A digest of the script that the command runs, by which a result that has no receipt is checked.
    pub script_digest: Option<String>,
    /// The name of the snapshot that `folder` is in.
    pub snapshot: Option<String>,
    pub container: Option<Container>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Container {
    pub image: Text,
    /// The size and time of an image file, which is too large to read at each submission.
    pub stamp: String,
}

/// What a batch needs because of the files in all its submissions so far. No option sets these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attachments {
    /// Whether any of the batch's tasks has staged files.
    pub stages: bool,
    /// The folders that hold the batch's inputs, for a container to see.
    pub binds: Vec<Text>,
}

impl Container {
    pub const RUNTIMES: [&str; 2] = ["apptainer", "singularity"];
}

impl Attachments {
    pub fn add(&mut self, more: &Self) {
        self.stages |= more.stages;
        self.binds.extend_from_slice(&more.binds);
        self.binds.sort();
        self.binds.dedup();
    }
}

impl Recipe {
    /// The root of the snapshot that tasks run in, if they do.
    pub fn snapshot_root(&self) -> Option<&Path> {
        let name = self.snapshot.as_ref()?;
        self.folder.path().ancestors().find(|it| it.ends_with(name))
    }

    /// The folder in which the command was typed, if tasks run in its copy.
    pub fn original_folder(&self) -> PathBuf {
        let within =
            self.snapshot_root().and_then(|root| self.folder.path().strip_prefix(root).ok());
        within.map_or(self.folder.path().into(), |it| Path::new("/").join(it))
    }

    /// Whether the two run the same command. What its files hold is for receipts to say.
    pub fn is_same_work(&self, other: &Self) -> bool {
        self == other || self.differences(other).is_empty()
    }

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
            let (was, now) =
                (self.without_snapshot_name(show(self)), new.without_snapshot_name(show(new)));
            if was != now {
                lines.push(format!("{what} was: {was}"));
                lines.push(format!("{what} now: {now}"));
            }
        };
        compare("command", |recipe| command_line(&recipe.command));
        compare("--commands", |recipe| recipe.runs_its_input.to_string().into());
        compare("--shell", |recipe| recipe.shell.to_string().into());
        compare("--no-placeholders", |recipe| recipe.no_placeholders.to_string().into());
        compare("placeholders in --env", |recipe| recipe.fills_variables.to_string().into());
        compare("folder", |recipe| recipe.folder.clone());
        compare("--setup", |recipe| recipe.setup.clone().unwrap_or("(none)".into()));
        compare("--container", |recipe| {
            recipe.container.as_ref().map_or("(none)".into(), |it| it.image.clone())
        });
        let changed = self.variables.differing(&new.variables);
        lines.extend(changed.iter().map(|name| format!("--env {name} differs")));

        lines
    }

    /// `text` without the snapshot's name, which changes with any file in it.
    fn without_snapshot_name(&self, text: Text) -> Text {
        self.snapshot.as_ref().map_or(text.clone(), |name| text.lossy().replace(name, "…").into())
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
