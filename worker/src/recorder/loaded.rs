//! What a warm process has loaded, which the results of its later tasks are made from too.

use super::plan::{Brief, Plan};
use scavenge_common::fresh;
use scavenge_common::receipt::{Comparison, Form, Item, Read, Role, path_key};
use scavenge_common::text::Text;
use scavenge_common::time::{Timestamp, seconds};
use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

/// A process that goes on reading other data is taken not to keep it.
const MOST_DATA: usize = 256;
const MOST_INPUTS: usize = 16;

#[derive(Default)]
pub struct Loaded {
    shared: BTreeMap<(Text, Form), Read>,
    data: usize,
    /// The latest inputs, which a later task may have too, and be given from the process's memory.
    inputs: VecDeque<Read>,
    checked: Option<(Timestamp, Instant)>,
    /// This changes whenever `shared` does.
    pub revision: u64,
}

impl Loaded {
    pub fn clear(&mut self) {
        *self = Self { revision: self.revision + 1, ..Self::default() };
    }

    /// Takes in a task's items, and leaves those that are its alone.
    pub fn keep(&mut self, items: &mut Vec<Item>) {
        items.retain(|item| match item {
            Item::Read(read)
                if read.role == Role::Code
                    || (read.role == Role::Data && self.data < MOST_DATA) =>
            {
                let known =
                    self.shared.entry((read.path.clone(), read.form)).or_insert_with(|| {
                        self.data += usize::from(read.role == Role::Data);
                        self.revision += 1;
                        read.clone()
                    });
                !known.is_like(read)
            }
            Item::Read(read) if read.role != Role::Data => {
                self.inputs.retain(|it| it.path != read.path);
                self.inputs.push_front(read.clone());
                self.inputs.truncate(MOST_INPUTS);
                true
            }
            Item::Wrote(path) => {
                self.revision +=
                    u64::from(self.shared.remove(&(path.clone(), Form::File)).is_some());
                true
            }
            _ => true,
        });
    }

    pub fn shared(&self) -> impl Iterator<Item = &Read> + Clone {
        self.shared.values()
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Read> {
        self.inputs.iter()
    }

    /// Whether any of it has changed. Short tasks share one look, unless work was asked for since.
    pub fn is_outdated(&mut self, brief: &Brief, plan: &Plan) -> bool {
        if self
            .checked
            .is_some_and(|(asked, time)| asked == plan.asked && time.elapsed() < seconds(1))
        {
            return false;
        }
        self.checked = Some((plan.asked, Instant::now()));
        let place = |read: &Read| brief.results.path().join(read.path.path());
        let places = Vec::from_iter(self.shared.values().chain(&self.inputs).map(place));
        fresh::ways_to(places.iter().filter_map(|it| it.parent()));
        let is_the_batchs =
            |it: &Read| plan.written.binary_search(&path_key(it.path.path())).is_ok();
        self.shared.values().chain(&self.inputs).filter(|it| !is_the_batchs(it)).any(|read| {
            match read.compare(&place(read)) {
                Comparison::Same | Comparison::Touched(_) => false,
                Comparison::Gone => read.role == Role::Code,
                Comparison::Changed(_) | Comparison::Unsure(_) => true,
            }
        })
    }
}
