//! What a task must leave to be done.

use super::flags::{Flags, show};
use crate::text::Text;
use clap::Args;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
#[group(skip)]
pub struct Outputs {
    /// Fail a task that does not leave this file in its output folder (repeatable)
    #[arg(long, value_name = "FILE")]
    pub require: Vec<Text>,
    /// A file or folder that the task must write in place, as in 'out/{/.}.h5'; what an unfinished attempt left there is moved aside (repeatable)
    #[arg(long, value_name = "PATH")]
    pub makes: Vec<Text>,
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.require.is_empty() && self.makes.is_empty()
    }

    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { require, makes } = self);
    }
}
