//! The one function that says whether an item of a receipt still holds, and why not.

use crate::render::shown_path;
use scavenge_common::fresh;
use scavenge_common::ids::Name;
use scavenge_common::output::FolderSize;
use scavenge_common::protocol::receipts::BatchFacts;
use scavenge_common::receipt::{
    Comparison, Form, Item, Read, Role, Stamp, Terms, digest, listing_digest, path_key,
};
use scavenge_common::spec::BatchSpec;
use scavenge_common::text::Text;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub kind: Kind,
    pub words: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The result itself is gone or incomplete.
    Missing,
    /// What only this task depends on has changed, so it is computed again unasked.
    Own,
    /// Something that many results may depend on has changed, or may have. The user chooses.
    Shared,
}

#[derive(Default)]
pub struct Outcome {
    pub changes: Vec<Change>,
    /// What takes the item's place in a receipt that is brought up to date, unless it stays.
    pub replacement: Option<Option<Item>>,
}

/// What is asked for now, by one command of one batch.
pub struct Asked<'a> {
    pub spec: &'a BatchSpec,
    pub terms: Terms,
    /// The folder of the last command, if the project has been moved since.
    pub moved_from: Option<PathBuf>,
}

/// What is there now. It looks at each file once.
pub struct Present {
    results: PathBuf,
    facts: BTreeMap<Name, BatchFacts>,
    compared: BTreeMap<Read, Comparison>,
    fresh_folders: HashSet<PathBuf>,
}

impl Change {
    pub fn new(kind: Kind, words: impl Into<String>) -> Self {
        Self { kind, words: words.into() }
    }
}

impl Present {
    pub fn new(results: PathBuf, facts: BTreeMap<Name, BatchFacts>) -> Self {
        Self { results, facts, compared: BTreeMap::new(), fresh_folders: HashSet::new() }
    }

    pub fn judge(&mut self, item: &Item, asked: &Asked) -> Outcome {
        let changed = |kind, words: String, now| Outcome {
            changes: vec![Change::new(kind, words)],
            replacement: Some(now),
        };
        let variables = &asked.spec.environment;
        match item {
            Item::Read(read) if self.is_the_familys(read, asked) => Outcome::default(),
            Item::Read(read) => self.judge_read(read, asked),
            // A later step may have gone on with the same file.
            Item::Rewrote(read)
                if self.facts.iter().any(|(name, it)| {
                    *name != asked.spec.name
                        && it.written.binary_search(&path_key(read.path.path())).is_ok()
                }) =>
            {
                Outcome::default()
            }
            Item::Rewrote(read) => {
                let mut outcome = self.judge_read(read, asked);
                if let Some(Some(Item::Read(now))) = &outcome.replacement {
                    outcome.replacement = Some(Some(Item::Rewrote(now.clone())));
                }
                outcome
            }
            Item::Outdated(file, source)
                if !self.is_written_by_the_family(source.path(), asked) =>
            {
                let [file, source] = [file, source].map(|it| shown_path(it.path()));
                changed(
                    Kind::Shared,
                    format!(
                        "{file} was made from an earlier {source}; delete it, so that it is made anew"
                    ),
                    None,
                )
            }
            Item::Terms(terms) => {
                let change = |name: &String| Change::new(Kind::Shared, terms.change_of(name));
                let changes = Vec::from_iter(terms.unmet(&asked.terms).map(change));
                Outcome {
                    replacement: (!changes.is_empty())
                        .then(|| Some(Item::Terms(asked.terms.clone()))),
                    changes,
                }
            }
            // `--env` outranks the submitter's variable, and is among the terms.
            Item::Variable(name, _) if asked.spec.recipe.variables.get(name).is_some() => {
                Outcome::default()
            }
            Item::Variable(name, then) => match variables.get(name).map(|it| digest(it.bytes())) {
                now if now == *then => Outcome::default(),
                now => changed(
                    Kind::Shared,
                    format!("the variable {name} has changed"),
                    Some(Item::Variable(name.clone(), now)),
                ),
            },
            Item::SearchFolder(name, folder)
                if variables.folders(name).all(|it| it != folder.path()) =>
            {
                changed(Kind::Shared, format!("{name} no longer lists {folder}"), None)
            }
            Item::Results(batch, then) if self.newer_version(batch, *then, asked).is_some() => {
                changed(
                    Kind::Own,
                    format!("the results of {batch}, which it read, have changed"),
                    None,
                )
            }
            Item::Awaited(batch, then) => {
                self.newer_version(batch, *then, asked).map_or_else(Outcome::default, |now| {
                    changed(
                        Kind::Shared,
                        format!("the results of {batch}, which it ran after, have changed"),
                        Some(Item::Awaited(batch.clone(), now)),
                    )
                })
            }
            Item::Made(path, size) => {
                let path = asked.rebased(path.path());
                self.refresh(&path);
                match FolderSize::at(&path) {
                    None => changed(
                        Kind::Missing,
                        format!("{}, which it makes, is gone", shown_path(&path)),
                        None,
                    ),
                    Some(now) if now.falls_short_of(*size) => changed(
                        Kind::Missing,
                        format!("{}, which it makes, is incomplete", shown_path(&path)),
                        None,
                    ),
                    Some(_) => Outcome::default(),
                }
            }
            Item::Mixed(path) if !self.is_written_by_the_family(path.path(), asked) => changed(
                Kind::Shared,
                format!("{} changed before the task had ended", shown_path(path.path())),
                None,
            ),
            Item::SearchFolder(..)
            | Item::Results(..)
            | Item::Mixed(_)
            | Item::Outdated(..)
            | Item::Wrote(_)
            | Item::Accepted(_)
            | Item::Unwatched(_) => Outcome::default(),
        }
    }

    /// Whether it is meant to change, as the batch, its parents or its children write it.
    fn is_the_familys(&self, read: &Read, asked: &Asked) -> bool {
        let is_a_relatives = || {
            read.path
                .path()
                .iter()
                .next()
                .is_some_and(|it| self.family(asked).any(|name| name.as_str() == it))
        };
        let is_own_folder = read.role == Role::Input && read.form != Form::File;
        (read.role == Role::Result && is_a_relatives())
            || (!is_own_folder && self.is_written_by_the_family(read.path.path(), asked))
    }

    fn judge_read(&mut self, read: &Read, asked: &Asked) -> Outcome {
        let moved = Read { path: asked.rebased(read.path.path()).into(), ..read.clone() };
        let place = self.results.join(moved.path.path());
        let (name, comparison) = (shown_path(&place), self.compare(&moved, &place));
        let (kind, words, now) = match (comparison, read.role) {
            (Comparison::Same, _) if moved == *read => return Outcome::default(),
            (Comparison::Same, _) => {
                return Outcome { changes: Vec::new(), replacement: Some(Some(Item::Read(moved))) };
            }
            (Comparison::Touched(now), _) => {
                return Outcome { changes: Vec::new(), replacement: Some(Some(Item::Read(now))) };
            }
            // Nothing could be computed from what is gone, and the result is still that of what was there.
            (Comparison::Gone, Role::Input | Role::Result) => return Outcome::default(),
            (Comparison::Changed(_), Role::Input)
                if self.has_only_gained_outputs(read, &place, asked) =>
            {
                return Outcome::default();
            }
            (Comparison::Gone, _) => (Kind::Shared, format!("{name} is gone"), None),
            (Comparison::Changed(now), Role::Input) => {
                (Kind::Own, format!("its input {name} has changed"), Some(now))
            }
            (Comparison::Changed(now) | Comparison::Unsure(now), Role::Result) => {
                (Kind::Own, format!("{name}, which it read, has changed"), Some(now))
            }
            (Comparison::Changed(now), _) => {
                (Kind::Shared, format!("{name} has changed"), Some(now))
            }
            (Comparison::Unsure(now), _) => (
                Kind::Shared,
                format!("{name} may have changed: it has another time, and the same size"),
                Some(now),
            ),
        };
        Outcome { changes: vec![Change::new(kind, words)], replacement: Some(now.map(Item::Read)) }
    }

    fn compare(&mut self, read: &Read, place: &Path) -> Comparison {
        self.refresh(place);
        // Remembering each task's own input would take much memory, and save little.
        match read.role {
            Role::Input if read.form == Form::File && read.stamp.0 < 1 << 16 => read.compare(place),
            _ => self.compared.entry(read.clone()).or_insert_with(|| read.compare(place)).clone(),
        }
    }

    /// Gets past what NFS remembers of the way to a file.
    fn refresh(&mut self, place: &Path) {
        let new = Vec::from_iter(
            place.ancestors().skip(1).take_while(|it| self.fresh_folders.insert((*it).to_owned())),
        );
        new.into_iter().rev().for_each(fresh::folder);
    }

    /// Whether all that is new in an input's folder was written by tasks, such as those of a later step.
    fn has_only_gained_outputs(&self, read: &Read, folder: &Path, asked: &Asked) -> bool {
        let is_written = |path: &Path| {
            self.facts.values().any(|it| it.written.binary_search(&path_key(path)).is_ok())
        };
        let is_a_new_output = |path: &Path| {
            is_written(path)
                && !self.is_written_by_the_family(path, asked)
                && Stamp::at(path).is_some_and(|it| it.1 > read.stamp.1)
        };
        read.form == Form::Listing
            && read.digest.is_some()
            && listing_digest(folder, |it| !is_a_new_output(it)) == read.digest
    }

    fn family(&self, asked: &Asked) -> impl Iterator<Item = &Name> {
        self.facts.get(&asked.spec.name).into_iter().flat_map(|it| &it.family)
    }

    fn is_written_by_the_family(&self, path: &Path, asked: &Asked) -> bool {
        let mut all = self
            .family(asked)
            .filter_map(|it| self.facts.get(it))
            .filter(|it| !it.written.is_empty());
        all.any(|it| it.written.binary_search(&path_key(path)).is_ok())
    }

    fn newer_version(&self, batch: &Name, then: u64, asked: &Asked) -> Option<u64> {
        let now =
            self.facts.get(batch).filter(|_| self.family(asked).all(|it| it != batch))?.version;
        (now != then).then_some(now)
    }
}

impl Asked<'_> {
    fn rebased(&self, path: &Path) -> PathBuf {
        let within = self.moved_from.as_ref().and_then(|old| path.strip_prefix(old).ok());
        within
            .zip(self.terms.folder().map(Text::path))
            .map_or(path.to_owned(), |(within, new)| new.join(within))
    }
}
