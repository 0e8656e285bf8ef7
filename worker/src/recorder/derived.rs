//! Files that one task of a batch makes and the others use, such as a program that `make` builds.
//!
//! Their maker leaves a note of what it had read by then. A task that uses such a file was made from
//! those sources too, though it never opens them.

use super::plan::Brief;
use scavenge_common::receipt::{Comparison, Item, Read, Stamp, path_key};
use scavenge_common::text::Text;
use scavenge_common::{files, fresh};
use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const MOST_KNOWN: usize = 20_000;
/// The note on a file that is younger than this may be yet to come.
const YOUNG_NANOSECONDS: i64 = 5_000_000_000;

/// The sources of each version of a file that has been looked up or noted.
#[derive(Default)]
pub struct Derived(HashMap<Text, (Stamp, Vec<Read>)>);

impl Derived {
    /// Notes that this file, as it is now, was made from these sources.
    pub fn note(&mut self, brief: &Brief, path: &Path, sources: impl FnOnce() -> Vec<Read>) {
        let Some((folder, stamp)) = folder(brief).zip(Stamp::at(path)) else { return };
        if self.0.get(&Text::from(path)).is_none_or(|it| !it.0.is_like(stamp)) {
            let (note, file) = ((stamp, sources()), folder.join(name(path)));
            let write =
                |bytes: Vec<u8>| files::in_its_folder(&file, || files::write_whole(&file, &bytes));
            let _ = rmp_serde::to_vec_named(&note).map(write);
            self.0.insert(path.into(), note);
        }
    }

    /// What an attempt with these `reads` was made from beyond them.
    pub fn behind<'a>(
        &mut self,
        brief: &Brief,
        reads: impl Iterator<Item = &'a Read> + Clone,
    ) -> Vec<Item> {
        let (Some(folder), mut items) = (folder(brief), Vec::new()) else { return Vec::new() };
        let names = LazyCell::new(|| fresh::names(&folder).unwrap_or_default());
        if self.0.len() > MOST_KNOWN {
            self.0.clear();
        }
        for Read { path, stamp, .. } in reads.clone() {
            if self.0.get(path).is_none_or(|it| !it.0.is_like(*stamp)) {
                let file = Some(name(path.path())).filter(|it| names.contains(it));
                let note = file.and_then(|it| {
                    rmp_serde::from_slice(&fresh::read(&folder.join(it)).ok()?).ok()
                });
                match note.filter(|it: &(Stamp, Vec<Read>)| it.0.is_like(*stamp)) {
                    None if Stamp::now() - stamp.1 < YOUNG_NANOSECONDS => continue,
                    note => self.0.insert(path.clone(), note.unwrap_or((*stamp, Vec::new()))),
                };
            }
            for source in
                self.0[path].1.iter().filter(|it| reads.clone().all(|own| own.path != it.path))
            {
                items.push(match source.compare(source.path.path()) {
                    Comparison::Changed(_) => Item::Outdated(path.clone(), source.path.clone()),
                    // What was made from it is all that is left.
                    Comparison::Gone => continue,
                    _ => Item::Read(source.clone()),
                });
            }
        }
        items
    }
}

fn folder(brief: &Brief) -> Option<PathBuf> {
    brief.notes.as_ref().map(|(_, own)| own.path().join("derived"))
}

fn name(path: &Path) -> String {
    format!("{:016x}", path_key(path))
}
