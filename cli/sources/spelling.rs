//! `data/a`, `./data/a`, `data/a/` and the absolute path are one input, spelt as it first was.

use scavenge_common::input::{Input, InputList, InputRef};
use scavenge_common::text::Text;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

const SAMPLE: usize = 100;

/// The current folder, by its real path and by the one that the shell shows.
pub struct Here(Vec<PathBuf>);

impl Here {
    pub fn new() -> Self {
        let real = std::env::current_dir().ok();
        let shown =
            std::env::var_os("PWD").map(PathBuf::from).filter(|it| it.canonicalize().ok() == real);
        Self(real.into_iter().chain(shown).collect())
    }

    /// Takes no absolute path for a relative one.
    pub fn nowhere() -> Self {
        Self(Vec::new())
    }

    fn plain(&self, cell: &[u8]) -> Vec<u8> {
        let text = Text::from(cell);
        let path =
            self.0.iter().find_map(|it| text.path().strip_prefix(it).ok()).unwrap_or(text.path());
        match PathBuf::from_iter(path.components().filter(|it| *it != Component::CurDir)) {
            none if none.as_os_str().is_empty() => cell.into(),
            plain => plain.into_os_string().into_encoded_bytes(),
        }
    }

    fn key(&self, input: &InputRef) -> Vec<u8> {
        input.with_values(|cell| self.plain(cell)).identity().into_owned()
    }

    /// Spells each of `inputs` as the first of `known`, or else of `inputs`, that names the same files.
    pub fn respell(&self, inputs: InputList, known: &[InputList]) -> InputList {
        let mut first = HashMap::new();
        for input in known.iter().flat_map(InputList::iter).chain(inputs.iter()) {
            first.entry(self.key(input)).or_insert(input);
        }
        // Old pools may have an input in several spellings, and each keeps its task.
        let exact = std::collections::HashSet::<_>::from_iter(
            known.iter().take(1).flat_map(InputList::iter).map(InputRef::identity),
        );
        let respelt = |input: &InputRef| match first.get(&self.key(input)) {
            Some(other)
                if other.identity() != input.identity() && !exact.contains(&input.identity()) =>
            {
                // The columns keep the order and the names that this command gives them.
                let mut cells = Vec::from_iter(other.values());
                input.with_values(|cell| {
                    let same = cells.iter().position(|it| self.plain(it) == self.plain(cell));
                    let same = same
                        .map(|at| cells.remove(at))
                        .filter(|_| Text::from(cell).path().exists());
                    same.unwrap_or(cell).into()
                })
            }
            _ => Input::from(input),
        };
        inputs.iter().map(respelt).collect()
    }

    /// Whether the inputs differ in how they spell paths, so that two of them may be one.
    pub fn is_mixed(&self, inputs: &InputList) -> bool {
        let excess = |input: &InputRef| {
            Vec::from_iter(
                input
                    .values()
                    .map(|it| if it.contains(&b'/') { it.len() - self.plain(it).len() } else { 0 }),
            )
        };
        let first = inputs.first().map(excess);
        inputs.iter().any(|it| Some(excess(it)) != first)
    }
}

/// Whether any of the first of these inputs names a file.
pub fn has_paths<'a>(inputs: impl Iterator<Item = &'a InputRef>) -> bool {
    inputs.take(SAMPLE).flat_map(InputRef::values).any(|it| Text::from(it).path().exists())
}

/// The other spellings of a path.
pub fn others(path: &Path) -> Vec<Text> {
    let here = Here::new();
    let plain = Text::from(here.plain(path.as_os_str().as_encoded_bytes()));
    let starts = [PathBuf::new(), ".".into()].into_iter().chain(here.0);
    let all = starts.map(|it| it.join(plain.path())).flat_map(|it| [it.join(""), it]);
    all.filter(|it| it.as_os_str() != path.as_os_str() && path.exists()).map(Text::from).collect()
}
