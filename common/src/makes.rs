//! `--makes`: outputs that a program writes in place, outside its output folder.

use crate::files::{self, if_present};
use crate::fresh;
use crate::input::InputRef;
use crate::spec::Recipe;
use crate::template::Values;
use crate::text::Text;
use path_clean::clean;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

/// The absolute paths that these patterns stand for in one task. Links are not followed.
pub fn paths(patterns: &[Text], recipe: &Recipe, input: &InputRef, number: u32) -> Vec<PathBuf> {
    let path = |pattern| {
        clean(recipe.folder.path().join(Values::of(input, number).expand(pattern).path()))
    };
    patterns.iter().map(path).collect()
}

/// A digest that is equal for batches whose tasks make the same paths. It is never zero.
pub fn digest(patterns: &[Text], recipe: &Recipe) -> u32 {
    let parts = Vec::from_iter(patterns.iter().chain([&recipe.folder]).map(Text::bytes));
    crc32fast::hash(&parts.join(&0)).max(1)
}

/// For each path of a task, all that was at or below it before the task's first attempt.
#[derive(Default, Serialize, Deserialize)]
pub struct Preexisting(pub BTreeMap<Text, BTreeSet<Text>>);

impl Preexisting {
    pub fn read(file: &Path) -> io::Result<Option<Self>> {
        let bytes = if_present(fresh::read(file))?;
        bytes.map(|bytes| rmp_serde::from_slice(&bytes).map_err(io::Error::other)).transpose()
    }

    pub fn write(&self, file: &Path) -> io::Result<()> {
        files::write_whole(file, &rmp_serde::to_vec(self).map_err(io::Error::other)?)
    }

    pub fn is_nothing(&self) -> bool {
        self.0.values().all(BTreeSet::is_empty)
    }
}
