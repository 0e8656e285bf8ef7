//! Which tasks have added which.

use crate::machine::effects::Outbox;
use crate::machine::format::{ChildTasks, OwnChildren, Record};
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
    own: BTreeMap<u32, OwnChildren>,
    /// The batches that the added tasks are in.
    child_batches: BTreeSet<BatchId>,
}

impl Lineage {
    pub fn restore(&mut self, parent: TaskId, children: ChildTasks, own: OwnChildren) {
        let added = self.0.entry(parent.batch).or_default();
        added.child_batches.extend(children.iter().map(|(batch, _)| *batch));
        added.children.insert(parent.number, children);
        added.own.insert(parent.number, own);
    }

    /// Notes that a task has listed these tasks, which may have been there before.
    pub fn add(&mut self, parent: TaskId, batch: BatchId, numbers: Numbers, out: &mut Outbox) {
        let (mut children, own) = self.take(parent).unwrap_or_default();
        extend(&mut children, batch, numbers);
        self.store(parent, children, own, out);
    }

    /// Notes that these tasks would not be there but for this attempt of a task.
    pub fn add_own(
        &mut self,
        parent: TaskId,
        attempt: u32,
        batch: BatchId,
        numbers: Numbers,
        out: &mut Outbox,
    ) {
        let (children, mut own) = self.take(parent).unwrap_or_default();
        extend(&mut own.tasks, batch, numbers);
        own.attempt = own.attempt.max(attempt);
        self.store(parent, children, own, out);
    }

    /// The last attempt of this task to have added tasks, if any of those are its own.
    pub fn last_attempt_of(&self, parent: TaskId) -> Option<u32> {
        self.own(parent).map(|it| it.attempt)
    }

    /// The task's own children that no other task has listed.
    pub fn only_of(&self, parent: TaskId) -> TaskSet {
        let Some(own) = self.own(parent) else { return TaskSet::new() };
        let mut only =
            TaskSet::from_iter(own.tasks.iter().map(|(id, all)| (*id, Numbers::from_iter(all))));
        for (id, added) in &self.0 {
            let others = added
                .children
                .iter()
                .filter(|(number, _)| (*id, **number) != (parent.batch, parent.number));
            for (batch, ranges) in others.flat_map(|(_, children)| children) {
                let Some(numbers) = only.get_mut(batch) else { continue };
                if ranges.iter().any(|it| numbers.range(it.clone()).next().is_some()) {
                    *numbers = &*numbers - Numbers::from_iter(ranges);
                }
            }
        }
        only
    }

    /// Keeps as the task's own only the children that it has listed since it last started over.
    pub fn forget_unlisted(&mut self, parent: TaskId, out: &mut Outbox) {
        let Some((children, mut own)) = self.take(parent) else { return };
        for (batch, numbers) in &mut own.tasks {
            let listed =
                children.iter().filter(|(id, _)| id == batch).flat_map(|(_, ranges)| ranges);
            *numbers =
                (Numbers::from_iter(listed) & Numbers::from_iter(&*numbers)).ranges().collect();
        }
        self.store(parent, children, own, out);
    }

    fn own(&self, parent: TaskId) -> Option<&OwnChildren> {
        let own = self.0.get(&parent.batch)?.own.get(&parent.number);
        own.filter(|it| it.tasks.iter().any(|(_, numbers)| !numbers.is_empty()))
    }

    fn store(&mut self, parent: TaskId, children: ChildTasks, own: OwnChildren, out: &mut Outbox) {
        out.put(Record::Lineage(parent, children.clone(), own.clone()));
        self.restore(parent, children, own);
    }

    /// Forgets and returns the children of a task that starts over, and will add them again.
    pub fn disown(&mut self, parent: TaskId, out: &mut Outbox) -> ChildTasks {
        let Some((children, own)) = self.take(parent) else { return ChildTasks::new() };
        // Their batches remain child batches, also after a restart.
        let none: ChildTasks = children.iter().map(|(batch, _)| (*batch, Vec::new())).collect();
        self.store(parent, none, own, out);
        children
    }

    fn take(&mut self, parent: TaskId) -> Option<(ChildTasks, OwnChildren)> {
        let added = self.0.get_mut(&parent.batch)?;
        added.children.remove(&parent.number).zip(added.own.remove(&parent.number))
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

fn extend(children: &mut ChildTasks, batch: BatchId, numbers: Numbers) {
    match children.iter_mut().find(|(known, _)| *known == batch) {
        Some((_, known)) => *known = (numbers | Numbers::from_iter(&*known)).ranges().collect(),
        None => children.push((batch, numbers.ranges().collect())),
    }
}
