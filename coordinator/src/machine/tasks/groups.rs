//! What each of a batch's tasks runs with: the recipe, options and variables of the last command
//! that listed it.

use crate::machine::format::{BatchRecord, GroupRecord};
use crate::machine::numbers::Numbers;
use range_set_blaze::RangeMapBlaze;
use scavenge_common::spec::{BatchSpec, Options};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The group of the batch's first command. It has no record, and holds the tasks of no other group.
pub const FIRST: u32 = 0;

#[derive(Default)]
pub struct Groups {
    all: BTreeMap<u32, Group>,
    of_task: RangeMapBlaze<u32, u32>,
    /// The different sets of options. Groups that differ only in their variables share classes.
    options: Vec<Options>,
}

pub struct Group {
    /// Only the recipe, the options, the variables and the process settings count.
    pub spec: Arc<BatchSpec>,
    /// The position of the group's options among those of its batch.
    pub options: usize,
    /// The id of a group that differs at most in its options. Tasks with the same one can share a
    /// `--setup` and a warm process.
    pub context: u32,
    /// A checksum of the variables, which spares comparing those of thousands of groups.
    checksum: u32,
    numbers: Numbers,
}

impl Groups {
    pub(super) fn new(record: &BatchRecord) -> Self {
        let (mut groups, spec) = (Self::default(), &record.spec);
        groups.insert(FIRST, spec.clone());
        for (id, old) in (1..).zip(&record.old_groups) {
            let spec =
                Arc::new(BatchSpec { options: old.options.clone(), ..BatchSpec::clone(spec) });
            groups.restore(GroupRecord { id, spec, numbers: old.numbers.clone() });
        }
        groups
    }

    pub(super) fn restore(&mut self, GroupRecord { id, spec, numbers }: GroupRecord) {
        numbers.iter().for_each(|range| _ = self.of_task.ranges_insert(range.clone(), id));
        self.insert(id, spec).numbers = Numbers::from_iter(numbers);
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Group)> {
        self.all.iter().map(|(id, group)| (*id, group))
    }

    pub fn get(&self, id: u32) -> &Group {
        self.all.get(&id).unwrap_or_else(|| &self.all[&FIRST])
    }

    pub fn id_of(&self, number: u32) -> u32 {
        self.of_task.get(number).copied().unwrap_or(FIRST)
    }

    pub fn of(&self, number: u32) -> &Group {
        self.get(self.id_of(number))
    }

    pub(super) fn options(&self, position: usize) -> &Options {
        &self.options[position]
    }

    /// These tasks, by the id of their group.
    pub fn split(&self, numbers: &Numbers) -> BTreeMap<u32, Numbers> {
        let (mut parts, grouped) = (BTreeMap::<_, Numbers>::new(), &self.of_task & numbers);
        for (range, id) in grouped.range_values() {
            parts.entry(*id).or_default().ranges_insert(range);
        }
        let rest = numbers - Numbers::from_iter(grouped.ranges());
        parts.extend((!rest.is_empty()).then_some((FIRST, rest)));
        parts
    }

    /// The group whose tasks run as `spec` says. If there is none, it is made with the id `unused`.
    pub(super) fn find_or_add(&mut self, spec: BatchSpec, unused: u32) -> u32 {
        let known =
            self.alike(&spec).find(|(_, it)| it.spec.options == spec.options).map(|it| it.0);
        known.unwrap_or_else(|| {
            self.insert(unused, spec.into());
            unused
        })
    }

    /// Moves these tasks from one group to another. A group that has none left goes.
    pub(super) fn transfer(&mut self, numbers: &Numbers, from: u32, to: u32) {
        if let Some(group) = self.all.get_mut(&from).filter(|_| from != FIRST) {
            group.numbers = &group.numbers - numbers;
            if group.numbers.is_empty() {
                self.all.remove(&from);
            }
        }
        match self.all.get_mut(&to).filter(|_| to != FIRST) {
            Some(group) => {
                group.numbers |= numbers;
                numbers.ranges().for_each(|range| _ = self.of_task.ranges_insert(range, to));
            }
            None => self.of_task = &self.of_task - numbers,
        }
    }

    /// The group's record, or `None` if it has gone.
    pub(super) fn record(&self, id: u32) -> Option<GroupRecord> {
        let Group { spec, numbers, .. } = self.all.get(&id)?;
        Some(GroupRecord { id, spec: spec.clone(), numbers: numbers.ranges().collect() })
    }

    fn insert(&mut self, id: u32, spec: Arc<BatchSpec>) -> &mut Group {
        let context = self.alike(&spec).next().map_or(id, |(_, group)| group.context);
        let options = self.options.iter().position(|it| *it == spec.options).unwrap_or_else(|| {
            self.options.push(spec.options.clone());
            self.options.len() - 1
        });
        let (checksum, numbers) = (checksum(&spec), Numbers::new());
        self.all.entry(id).or_insert(Group { spec, options, context, checksum, numbers })
    }

    /// The groups that differ from `spec` at most in their options.
    fn alike(&self, spec: &BatchSpec) -> impl Iterator<Item = (u32, &Group)> {
        let checksum = checksum(spec);
        self.iter().filter(move |(_, Group { spec: own, checksum: sum, .. })| {
            *sum == checksum
                && (&own.recipe, &own.environment) == (&spec.recipe, &spec.environment)
                && own.process_settings == spec.process_settings
        })
    }
}

fn checksum(spec: &BatchSpec) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    spec.environment.iter().for_each(|(_, value)| sum.update(value.bytes()));
    sum.finalize()
}
