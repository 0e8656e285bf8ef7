//! `--makes`: outputs that a program writes in place, outside its output folder.

use crate::files::{self, if_present};
use crate::fresh;
use crate::ids::TaskId;
use crate::input::InputRef;
use crate::spec::Recipe;
use crate::template::Values;
use crate::text::Text;
use path_clean::clean;
use serde::de::DeserializeOwned;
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

/// What is known of one `--makes` path.
#[derive(Serialize, Deserialize)]
pub struct Note {
    /// The task that last ran with this path.
    pub task: TaskId,
    /// Whether that task's last attempt succeeded.
    pub is_finished: bool,
    /// All that was at or below the path, and that no attempt had made.
    pub preexisting: BTreeSet<Text>,
}

impl Note {
    pub fn read(file: &Path) -> io::Result<Option<Self>> {
        read(file)
    }

    /// The note on `path` in a task's own file, as pools before format 7 have it.
    pub fn read_old(file: &Path, task: TaskId, path: &Path) -> io::Result<Option<Self>> {
        let all: Option<BTreeMap<Text, BTreeSet<Text>>> = read(file)?;
        let own = all.and_then(|mut all| all.remove(&Text::from(path)));
        Ok(own.map(|preexisting| Self { task, is_finished: false, preexisting }))
    }

    pub fn write(&self, file: &Path) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(self).map_err(io::Error::other)?;
        files::in_its_folder(file, || files::write_whole(file, &bytes))
    }
}

fn read<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    let bytes = if_present(fresh::retrying(file, || fresh::read(file)))?;
    bytes.map(|bytes| rmp_serde::from_slice(&bytes).map_err(io::Error::other)).transpose()
}
