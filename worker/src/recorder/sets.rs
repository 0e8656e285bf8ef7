//! Sorting an attempt's items into those that other tasks are likely to share, and its own.

use super::loaded::Loaded;
use super::plan::Brief;
use super::uses::Knowledge;
use super::variables::{names_in, search_folders, with_values};
use scavenge_common::input::InputRef;
use scavenge_common::receipt::{Form, Item, Read, Receipt, Role, Set};
use scavenge_common::text::Text;
use std::collections::BTreeSet;

/// More results than this are likely to be read by other tasks too.
const MOST_OWN_RESULTS: usize = 8;

#[derive(Default)]
pub struct Sets {
    /// The variables that the command itself names.
    names: BTreeSet<String>,
    /// The last set of code, with what it was made from. The next task's is mostly the same.
    last: Option<(Vec<Item>, u64, Set)>,
}

impl Sets {
    pub fn new(brief: &Brief) -> Self {
        // Most commands name no variable, and compiling the pattern takes longer than they do.
        let texts = brief.words.iter().chain(&brief.script).map(Text::bytes);
        let telling = texts.filter(|it| {
            it.iter().any(|it| b"$'\"".contains(it)) || it.windows(3).any(|it| it == b"env")
        });
        Self { names: telling.flat_map(names_in).collect(), last: None }
    }

    /// The variables that the command and this code name, and the search paths that lead to it.
    pub fn implied_by(&self, known: &mut Knowledge, items: &[Item]) -> Vec<Item> {
        let is_code = |it: &&Read| it.role == Role::Code && it.form == Form::File;
        let code = Vec::from_iter(
            items
                .iter()
                .filter_map(|it| if let Item::Read(read) = it { Some(read) } else { None })
                .filter(is_code),
        );
        let names = Vec::from_iter(
            code.iter().filter_map(|it| known.versions.names_in(it, it.path.path())),
        );
        let brief = &known.brief;
        let mut implied =
            with_values(brief, names.iter().flat_map(|it| it.iter()).chain(&self.names));
        // Python finds what is in the working folder without being told.
        let leads_to_code = |(name, folder): &(&str, &std::path::Path)| {
            let holds = |it: &&Read| {
                if *name == "PYTHONPATH" {
                    it.path.path().starts_with(folder)
                } else {
                    it.path.path().parent() == Some(folder)
                }
            };
            !brief.folder.path().starts_with(folder) && code.iter().any(holds)
        };
        implied.extend(
            search_folders(brief)
                .filter(leads_to_code)
                .map(|(name, folder)| Item::SearchFolder(name.into(), folder.into())),
        );
        implied
    }

    /// The receipt of an attempt that has not succeeded, whose writes are still the batch's own.
    pub fn of_writes(mut items: Vec<Item>) -> Receipt {
        items.retain(|it| matches!(it, Item::Wrote(_)));
        Receipt {
            sets: Vec::from_iter((!items.is_empty()).then(|| Set::of(items))),
            ..Receipt::default()
        }
    }

    pub fn receipt(
        &mut self,
        known: &mut Knowledge,
        items: Vec<Item>,
        loaded: &Loaded,
        input: &InputRef,
    ) -> Receipt {
        let results = items
            .iter()
            .filter(|it| matches!(it, Item::Read(it) if it.role == Role::Result))
            .count();
        let [mut own, mut code, mut data, mut wrote] = [const { Vec::new() }; 4];
        for item in items {
            match &item {
                Item::Read(Read { role: Role::Input, .. }) | Item::Made(..) | Item::Rewrote(_) => {
                    own.push(item)
                }
                Item::Read(Read { role: Role::Result, .. }) if results <= MOST_OWN_RESULTS => {
                    own.push(item)
                }
                Item::Read(Read { role: Role::Data | Role::Result, .. })
                | Item::Mixed(_)
                | Item::Outdated(..) => data.push(item),
                Item::Wrote(_) => wrote.push(item),
                _ => code.push(item),
            }
        }
        if known.brief.runs_its_input {
            data.extend(with_values(&known.brief, &names_in(input.value())));
        }
        self.last.take_if(|(from, revision, _)| *from != code || *revision != loaded.revision);
        let (.., first) = self.last.clone().unwrap_or_else(|| {
            let mut all = Vec::from_iter(code.iter().chain(&known.brief.of_setup).cloned());
            all.extend(loaded.shared().cloned().map(Item::Read));
            all.extend(self.implied_by(known, &all));
            all.push(Item::Terms(known.brief.terms.clone()));
            self.last.insert((code, loaded.revision, Set::of(all))).clone()
        });
        let others = [data, wrote].into_iter().filter(|it| !it.is_empty()).map(Set::of);
        Receipt { sets: [first].into_iter().chain(others).collect(), own, ..Receipt::default() }
    }
}
