//! The receipt of a task's saves: what the attempts before this one have used.

use super::plan::{Brief, Plan};
use scavenge_common::receipt::{Comparison, Item, Read, Role, path_key};
use scavenge_common::{files, fresh};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Default, Serialize, Deserialize)]
pub struct Earlier {
    pub items: Vec<Item>,
    pub seconds: u32,
}

impl Earlier {
    pub fn read(plan: &Plan) -> Self {
        let file = plan.saves_receipt.as_ref().filter(|_| plan.goes_on);
        let bytes = file.and_then(|it| fresh::read(it.path()).ok());
        bytes.and_then(|it| rmp_serde::from_slice(&it).ok()).unwrap_or_default()
    }

    pub fn write(&self, file: &Path) {
        let _ = rmp_serde::to_vec_named(self).map(|bytes| files::write_whole(file, &bytes));
    }

    /// Data that the saves were made from, and that has changed since. Changed code is no reason to
    /// give saves up, as people mend bugs that way, and nor is a doubt.
    pub fn changed_data(&self, brief: &Brief, plan: &Plan) -> Option<PathBuf> {
        let data = self.items.iter().filter_map(|item| match item {
            Item::Read(read) if read.role != Role::Code => Some(read),
            _ => None,
        });
        let is_the_batchs =
            |it: &Read| plan.written.binary_search(&path_key(it.path.path())).is_ok();
        data.filter(|it| !is_the_batchs(it)).find_map(|read| {
            let place = brief.results.path().join(read.path.path());
            fresh::ways_to(place.parent());
            match read.compare(&place) {
                Comparison::Changed(_) => Some(place),
                // A restored program has what it read in its memory, and will not read it again.
                Comparison::Unsure(_) if plan.restored.is_some() => Some(place),
                _ => None,
            }
        })
    }
}

/// Adds the `earlier` items to those of `now`. Where the two differ, the result is mixed.
pub fn merge(now: &mut Vec<Item>, earlier: impl IntoIterator<Item = Item>) {
    let key = |item: &Item| match item {
        Item::Read(read) => Some((read.path.clone(), Some(read.form))),
        Item::Variable(name, _) => Some((name.as_str().into(), None)),
        _ => None,
    };
    let mut known =
        BTreeMap::from_iter(now.iter().enumerate().filter_map(|(at, it)| Some((key(it)?, at))));
    for item in earlier
        .into_iter()
        .filter(|it| !matches!(it, Item::Terms(_) | Item::Made(..) | Item::Rewrote(_)))
    {
        let Some(key) = key(&item) else {
            now.push(item);
            continue;
        };
        match (known.get(&key).map(|at| &now[*at]), &item) {
            (None, _) => {
                known.insert(key, now.len());
                now.push(item);
            }
            (Some(Item::Read(one)), Item::Read(other)) if one.is_like(other) => {}
            (Some(same), _) if *same == item => {}
            _ => now.push(Item::Mixed(key.0)),
        }
    }
}
