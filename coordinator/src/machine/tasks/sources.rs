//! The versions of the shared files that a batch's results were made from, and what its tasks write.

use crate::machine::format::Provenance;
use scavenge_common::receipt::{Item, Role, Set, SetId, digest, keys_of_written};
use scavenge_common::text::Text;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Sources {
    sets: BTreeMap<SetId, Vec<(Text, Version)>>,
    /// How many results have each set.
    users: BTreeMap<SetId, u64>,
    /// For each file, how many of the sets in use have each of its versions.
    files: BTreeMap<Text, BTreeMap<Version, u32>>,
    /// The files of which several versions are in use.
    differing: BTreeSet<Text>,
    written: BTreeSet<u64>,
    /// The result that has each set of paths as its only outputs.
    outputs: BTreeMap<u64, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    /// A digest of the size and the time, and that of the content if it is known.
    One(u64, Option<u64>),
    /// One result is made from several.
    Several,
}

impl Sources {
    /// Takes in a set, and returns whether it is new.
    pub(super) fn learn(&mut self, set: &Set) -> bool {
        if self.sets.contains_key(&set.id) {
            return false;
        }
        let mut versions = Vec::new();
        for item in set.items().unwrap_or_default() {
            let (path, version) = match item {
                Item::Read(it) if matches!(it.role, Role::Code | Role::Data) => {
                    let stamp =
                        digest(&[it.stamp.0.to_le_bytes(), it.stamp.1.to_le_bytes()].concat());
                    (it.path, Version::One(stamp, it.digest))
                }
                Item::Mixed(path) | Item::Outdated(_, path) => (path, Version::Several),
                Item::Wrote(path) => {
                    self.written.extend(keys_of_written(path.path()));
                    continue;
                }
                _ => continue,
            };
            // All sets share one copy of each path.
            versions
                .push((self.files.get_key_value(&path).map_or(path, |it| it.0.clone()), version));
        }
        self.sets.insert(set.id, versions);
        if self.users.contains_key(&set.id) {
            self.count(set.id, true);
        }
        true
    }

    /// Takes in that a task's result has come, gone or been amended.
    pub(super) fn replace(
        &mut self,
        number: u32,
        old: Option<&Provenance>,
        new: Option<&Provenance>,
    ) {
        if old == new {
            return;
        }
        old.and_then(|it| it.outputs).into_iter().for_each(|it| _ = self.outputs.remove(&it));
        self.outputs.extend(new.and_then(|it| Some((it.outputs?, number))));
        for (provenance, joins) in [(new, true), (old, false)] {
            for id in provenance.iter().flat_map(|it| &it.sets) {
                let users = self.users.entry(*id).or_default();
                *users = if joins { *users + 1 } else { users.saturating_sub(1) };
                if *users == u64::from(joins) {
                    if !joins {
                        self.users.remove(id);
                    }
                    self.count(*id, joins);
                }
            }
        }
    }

    fn count(&mut self, id: SetId, joins: bool) {
        for (path, version) in self.sets.get(&id).into_iter().flatten() {
            let versions = self.files.entry(path.clone()).or_default();
            let count = versions.entry(*version).or_default();
            *count = if joins { *count + 1 } else { count.saturating_sub(1) };
            if *count == 0 {
                versions.remove(version);
            }
            _ = if are_several(versions) {
                self.differing.insert(path.clone())
            } else {
                self.differing.remove(path)
            };
        }
    }

    pub fn differing(&self) -> impl Iterator<Item = &Text> {
        self.differing.iter()
    }

    /// The keys of all that the batch's attempts have written in place.
    pub fn written(&self) -> &BTreeSet<u64> {
        &self.written
    }

    pub fn result_with(&self, outputs: u64) -> Option<u32> {
        self.outputs.get(&outputs).copied()
    }
}

/// Two versions are one if their contents are, or else their sizes and times.
fn are_several(versions: &BTreeMap<Version, u32>) -> bool {
    let (mut contents, mut stamps, mut bare) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for version in versions.keys() {
        match *version {
            Version::Several => return true,
            Version::One(stamp, Some(content)) => {
                _ = (contents.insert(content), stamps.insert(stamp))
            }
            Version::One(stamp, None) => bare.push(stamp),
        }
        if contents.len() > 1 || bare.len() > 100 {
            return true;
        }
    }
    contents.len() + bare.iter().filter(|it| !stamps.contains(it)).count() > 1
}
