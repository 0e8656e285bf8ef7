//! The options that only a whole batch can have: what it waits for, whom it tells, and its caps.

use super::Dependencies;
use super::flags::{Flags, Shown, show};
use crate::ids::Name;
use crate::text::Text;
use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
#[group(skip)]
pub struct Links {
    /// Start only when this batch, and what its tasks add, is done (repeatable)
    #[arg(long, value_name = "BATCH")]
    pub after: Vec<Name>,
    /// Start only when this batch has ended, even if some of it failed (repeatable)
    #[arg(long, value_name = "BATCH")]
    pub after_any: Vec<Name>,
    /// Start each task when this batch's task for the same input is done; {previous} is its result folder. With no source, take that batch's inputs
    #[arg(long, value_name = "BATCH")]
    pub after_each: Option<Previous>,
    /// Run this line of bash once when the batch ends or needs you, with a summary on its standard input
    #[arg(long, value_name = "CMD")]
    pub notify: Option<Text>,
    #[arg(skip)]
    #[serde(skip_serializing_if = "Dependencies::is_default")]
    pub dependencies: Dependencies,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
#[group(skip)]
pub struct Caps {
    /// Pause the batch at N failed tasks; 0 never does [default: at 5, if none has succeeded]
    #[arg(long, value_name = "N")]
    pub max_failures: Option<u32>,
    /// Run at most N of the batch's tasks at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_running: Option<u32>,
}

/// The step before a batch in a pipeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previous {
    pub batch: Name,
    /// Whether each input of that batch, later ones too, becomes an input of the batch that follows
    /// it.
    pub gives_inputs: bool,
}

impl Links {
    /// The batches that this batch waits for, apart from its dependencies.
    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.after.iter().chain(&self.after_any).chain(self.after_each.iter().map(|it| &it.batch))
    }

    /// The flag by which this batch waits for `awaited`.
    pub fn flag_for(&self, awaited: &Name) -> String {
        let mut only = Self { notify: None, ..self.clone() };
        only.after.retain(|it| it == awaited);
        only.after_any.retain(|it| it == awaited);
        only.after_each.take_if(|it| it.batch != *awaited);
        let mut flags = Flags::default();
        only.show(&mut flags);
        flags.names().next().unwrap_or_default()
    }

    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { after, after_any, after_each, notify; dependencies } = self);
    }
}

impl Caps {
    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { max_failures, max_running } = self);
    }
}

impl FromStr for Previous {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { batch: text.parse()?, gives_inputs: false })
    }
}

impl Shown for Previous {
    fn shown(&self) -> Option<String> {
        self.batch.shown()
    }
}
