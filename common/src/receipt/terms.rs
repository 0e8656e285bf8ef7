//! The command that a result was made by, with the options that decide what it is.

use super::digest;
use crate::spec::BatchSpec;
use crate::text::{Text, command_line};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const COMMAND: &str = "the command";
const FOLDER: &str = "the folder";
const REQUIRE: &str = "--require ";
const STEP_BEFORE: &str = "--after-each";

/// Values by the words that name them. Those of `--env` may be secrets, and are only digests.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Terms(BTreeMap<String, Text>);

impl Terms {
    pub fn of(BatchSpec { recipe, options, links, .. }: &BatchSpec) -> Self {
        let number = |it: Option<u32>| it.map(|it| it.to_string().into());
        let single = [
            (COMMAND, Some(command_line(&recipe.command))),
            (FOLDER, Some(recipe.original_folder().into())),
            ("--shell", recipe.shell.then(Text::default)),
            ("--no-placeholders", recipe.no_placeholders.then(Text::default)),
            ("--setup", recipe.setup.clone()),
            ("--container", recipe.container.as_ref().map(|it| it.image.clone())),
            ("the snapshot", recipe.snapshot.as_deref().map(Text::from)),
            ("--rounds", number(options.saving.fixed_rounds())),
            ("--until", options.saving.until.clone()),
            ("--gang", number(options.execution.gang)),
            (STEP_BEFORE, links.after_each.as_ref().map(|it| it.batch.as_str().into())),
        ];
        let single = single.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let variables = recipe.variables.iter();
        let variables = variables
            .map(|(name, it)| (format!("--env {name}"), digest(it.bytes()).to_string().into()));
        let required =
            options.outputs.require.iter().map(|it| (format!("{REQUIRE}{it}"), Text::default()));
        Self(single.chain(variables).chain(required).collect())
    }

    pub fn folder(&self) -> Option<&Text> {
        self.0.get(FOLDER)
    }

    /// Says that one of these terms has changed.
    pub fn change_of(&self, name: &str) -> String {
        match self.0.get(name).filter(|_| name == COMMAND) {
            Some(old) => format!("{name} has changed, and was: {old}"),
            None => format!("{name} has changed"),
        }
    }

    /// The terms in which a result of these falls short of what is asked `now`. To require less, or
    /// to leave out the step before, asks for nothing new.
    pub fn unmet<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = &'a String> {
        let names = BTreeSet::from_iter(self.0.keys().chain(now.0.keys())).into_iter();
        let may_go = |name: &str| name.starts_with(REQUIRE) || name == STEP_BEFORE;
        names.filter(move |it| {
            self.0.get(*it) != now.0.get(*it) && (now.0.contains_key(*it) || !may_go(it))
        })
    }
}
