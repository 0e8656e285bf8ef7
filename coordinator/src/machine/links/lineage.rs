//! Which tasks have added which.

use crate::machine::effects::Outbox;
use crate::machine::format::{ChildTasks, Record};
use crate::machine::numbers::{Numbers, TaskSet};
use scavenge_common::ids::{BatchId, TaskId};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

#[derive(Default)]
pub struct Lineage(BTreeMap<BatchId, Children>);

/// What one batch's tasks have added.
#[derive(Default)]
struct Children {
    children: BTreeMap<u32, ChildTasks>,
    /// The batches that the added tasks are in.
    child_batches: BTreeSet<BatchId>,
}

impl Lineage {
    pub fn restore(&mut self, parent: TaskId, children: ChildTasks) {
        let added = self.0.entry(parent.batch).or_default();
        added.child_batches.extend(children.iter().map(|(batch, _)| *batch));
        added.children.insert(parent.number, children);
    }

    pub fn add(&mut self, parent: TaskId, batch: BatchId, numbers: Numbers, out: &mut Outbox) {
        let mut children = self.take(parent).unwrap_or_default();
        match children.iter_mut().find(|(known, _)| *known == batch) {
            Some((_, known)) => *known = (numbers | Numbers::from_iter(&*known)).ranges().collect(),
            None => children.push((batch, numbers.ranges().collect())),
        }
        out.put(Record::Lineage(parent, children.clone()));
        self.restore(parent, children);
    }

    /// Forgets and returns the children of a task that starts over, and will add them again.
    pub fn disown(&mut self, parent: TaskId, out: &mut Outbox) -> ChildTasks {
        let Some(children) = self.take(parent) else { return ChildTasks::new() };
        // Their batches remain child batches, also after a restart.
        let none: ChildTasks = children.iter().map(|(batch, _)| (*batch, Vec::new())).collect();
        out.put(Record::Lineage(parent, none.clone()));
        self.restore(parent, none);
        children
    }

    fn take(&mut self, parent: TaskId) -> Option<ChildTasks> {
        self.0.get_mut(&parent.batch)?.children.remove(&parent.number)
    }

    pub fn forget(&mut self, batch: BatchId) {
        self.0.remove(&batch);
    }

    /// The batches to which this task has added tasks itself.
    pub fn children_of(&self, parent: TaskId) -> impl Iterator<Item = BatchId> {
        let children = self.0.get(&parent.batch).and_then(|it| it.children.get(&parent.number));
        children.into_iter().flatten().map(|(batch, _)| *batch)
    }

    /// The tasks that these have added, directly or not.
    pub fn descendants(&self, of: &TaskSet) -> Vec<(BatchId, RangeInclusive<u32>)> {
        let each = of.iter().flat_map(|(id, numbers)| numbers.ranges().map(|range| (*id, range)));
        let mut unvisited: Vec<_> = each.collect();
        // A task may add an input that one of its ancestors has.
        let (mut visited, mut found) = (BTreeSet::new(), Vec::new());
        while let Some((id, numbers)) = unvisited.pop() {
            let Some(added) = self.0.get(&id) else { continue };
            let parents = added.children.range(numbers);
            let parents = parents.filter(|(number, _)| visited.insert((id, **number)));
            for (batch, ranges) in parents.flat_map(|(_, children)| children) {
                let children = ranges.iter().map(|range| (*batch, range.clone()));
                found.extend(children.clone());
                unvisited.extend(children);
            }
        }
        found
    }

    /// The batches whose tasks have added tasks.
    pub fn parents(&self) -> impl Iterator<Item = BatchId> {
        self.0.keys().copied()
    }

    /// The batches to which this one's tasks have added tasks, directly or not.
    pub fn child_batches_of(&self, id: BatchId) -> BTreeSet<BatchId> {
        let (mut child_batches, mut unvisited) = (BTreeSet::new(), vec![id]);
        while let Some(next) = unvisited.pop() {
            let own = self.0.get(&next).into_iter().flat_map(|added| &added.child_batches);
            unvisited.extend(own.filter(|child_batch| child_batches.insert(**child_batch)));
        }
        child_batches
    }
}
