//! Tasks that add tasks.

use super::Queue;
use super::selection::{Numbers, merged};
use super::task::State;
use crate::machine::records::{Key, Record};
use scavenge_common::batch::Limits;
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{OnChange, Placement, Receipt, Submission};
use scavenge_common::text::harmless;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

pub type Children = Vec<(BatchId, Numbers)>;

/// What a batch's tasks have added.
#[derive(Default)]
pub struct Lineage {
    children: BTreeMap<u32, Children>,
    /// The batches that those are in.
    heirs: BTreeSet<BatchId>,
}

impl Lineage {
    pub fn set(&mut self, parent: u32, children: Children) {
        self.heirs.extend(children.iter().map(|(batch, _)| *batch));
        self.children.insert(parent, children);
    }
}

impl Queue {
    /// A submission that a task makes. Unless it asks for more, it only adds inputs that are new, so
    /// that repeating it after an eviction changes nothing.
    pub(in crate::machine) fn adopt(&mut self, submission: Submission) -> Result<Receipt, Problem> {
        let Submission { mut spec, inputs, on_change, placement, parent } = submission;
        let Some(parent) = parent.and_then(|(name, number)| self.wanted_task(&name, number)) else {
            let cause = "the task that submits this has been cancelled or removed";
            return Err(Problem::usage(cause, "nothing was added"));
        };
        let elder = self.batches[&parent.batch].record.spec.clone();
        if elder.recipe.container.is_some() && spec.recipe.container.is_none() {
            // Its command and variables are those of the container's inside.
            spec.recipe.container = elder.recipe.container.clone();
            spec.recipe.setup = spec.recipe.setup.or(elder.recipe.setup.clone());
            let mut variables = elder.recipe.variables.clone();
            variables.extend(&spec.recipe.variables);
            (spec.recipe.variables, spec.environment) = (variables, elder.environment.clone());
            spec.limits.binds.extend(elder.limits.binds.iter().cloned());
        }
        let old = self.named(&spec.name).map(|old| &old.record);
        let (is_new, home) = (old.is_none(), old.map_or(&elder.limits, |old| &old.spec.limits));
        (spec.limits.fleet, spec.limits.local) = match placement {
            Placement::Fleet(name) => (Some(name), false),
            _ => (home.fleet.clone(), home.local),
        };
        if let Some(old) = old.filter(|old| old.spec.recipe == spec.recipe) {
            // Parents differ in their variables, and each change would run `--setup` again.
            spec.environment = old.spec.environment.clone();
            spec.inheritance = old.spec.inheritance.clone();
        }
        let asks_for_more = on_change != OnChange::Refuse;
        let may_change = !asks_for_more && old.is_some_and(|old| old.may_change);
        let on_change = if may_change { OnChange::KeepDone } else { on_change };
        let (id, mut receipt) = self.add(spec, inputs, on_change, asks_for_more)?;
        if let Some(batch) = self.batches.get_mut(&id).filter(|_| is_new || may_change) {
            (batch.record.is_adopted, batch.record.may_change) = (true, false);
            self.save_batch(id);
        }
        let is_stale = |number: &u32| {
            self.task(TaskId { batch: id, number: *number }).is_some_and(|it| it.is_stale)
        };
        let stale: Vec<u32> = receipt.numbers.iter().cloned().flatten().filter(is_stale).collect();
        let redone = self.requeue(id, &stale, true);
        (receipt.requeued, receipt.already_done) =
            (receipt.requeued + redone, receipt.already_done.saturating_sub(redone));
        self.note_children(parent, id, &receipt.numbers);
        self.relink();
        Ok(receipt)
    }

    /// The task has gone on, and cannot be told of a refusal. Its batch keeps it for the user.
    pub(super) fn adopt_from_inbox(&mut self, submission: Submission) {
        let parent = submission.parent.as_ref().and_then(|(name, it)| self.wanted_task(name, *it));
        let (Some(parent), Err(problem)) = (parent, self.adopt(submission)) else { return };
        let cause = format!("{} could not add its tasks: {}", self.label(parent), problem.cause);
        self.log(harmless(&cause));
        let refusal = Some(Problem::tasks(cause, problem.hint));
        self.batches.entry(parent.batch).and_modify(|batch| batch.record.refusal = refusal);
        self.save_batch(parent.batch);
    }

    fn wanted_task(&self, batch: &Name, number: u32) -> Option<TaskId> {
        let batch = self.named(batch)?;
        (batch.task(number)?.state != State::Cancelled).then(|| batch.id_of(number))
    }

    fn note_children(&mut self, parent: TaskId, batch: BatchId, numbers: &Numbers) {
        let Some(elder) = self.batches.get_mut(&parent.batch) else { return };
        let mut children = elder.lineage.children.remove(&parent.number).unwrap_or_default();
        match children.iter_mut().find(|(known, _)| *known == batch) {
            Some((_, known)) => *known = merged([&known[..], numbers].concat()),
            None => children.push((batch, numbers.clone())),
        }
        elder.lineage.set(parent.number, children.clone());
        self.put(Record::Lineage(parent, children));
    }

    /// For a task that starts over, and will add its own again.
    pub(super) fn disown_children(&mut self, id: TaskId) {
        let batch = self.batches.get_mut(&id.batch);
        let Some(children) = batch.and_then(|it| it.lineage.children.remove(&id.number)) else {
            return;
        };
        self.delete(Key::lineage(id));
        for (batch, numbers) in children {
            for child in numbers.into_iter().flatten().map(|number| TaskId { batch, number }) {
                if child != id && self.task(child).is_some_and(|task| task.attempts > 0) {
                    self.edit(child, |task| task.is_stale = true);
                }
            }
            self.batches.entry(batch).and_modify(|it| it.record.may_change = it.record.is_adopted);
            self.save_batch(batch);
        }
    }

    pub(super) fn descendants(
        &self,
        of: &BTreeMap<BatchId, Numbers>,
    ) -> Vec<(BatchId, RangeInclusive<u32>)> {
        let each = |(batch, numbers): (&BatchId, &Numbers)| -> Vec<_> {
            numbers.iter().filter(|it| !it.is_empty()).map(|it| (*batch, it.clone())).collect()
        };
        let mut unvisited: Vec<_> = of.iter().flat_map(each).collect();
        // A task may add an input that one of its ancestors has.
        let (mut visited, mut found) = (BTreeSet::new(), Vec::new());
        while let Some((id, numbers)) = unvisited.pop() {
            let Some(batch) = self.batches.get(&id) else { continue };
            let parents = batch.lineage.children.range(numbers);
            for (_, children) in parents.filter(|(number, _)| visited.insert((id, **number))) {
                let children = children.iter().flat_map(|(batch, numbers)| each((batch, numbers)));
                found.extend(children.inspect(|child| unvisited.push(child.clone())));
            }
        }
        found
    }

    /// The batches to which this one's tasks have added tasks, directly or not.
    pub(super) fn heirs_of(&self, id: BatchId) -> BTreeSet<BatchId> {
        let (mut heirs, mut unvisited) = (BTreeSet::new(), vec![id]);
        while let Some(next) = unvisited.pop() {
            let own = self.batches.get(&next).into_iter().flat_map(|it| &it.lineage.heirs);
            unvisited.extend(own.filter(|heir| heirs.insert(**heir)));
        }
        heirs
    }

    /// Running the same work again takes in what it has added: failed tasks are requeued, and
    /// batches that ran where it did move with it.
    pub(super) fn resume_descendants(
        &mut self,
        id: BatchId,
        numbers: &Numbers,
        before: &Limits,
        on_change: OnChange,
    ) {
        let home = |limits: &Limits| (limits.fleet.clone(), limits.local);
        let Some(moved) = self.batches.get(&id).map(|batch| home(batch.limits())) else { return };
        for (batch, numbers) in self.descendants(&BTreeMap::from([(id, numbers.clone())])) {
            self.requeue(batch, &numbers.collect::<Vec<_>>(), false);
        }
        for heir in self.heirs_of(id) {
            let Some(record) = self.batches.get_mut(&heir).map(|it| &mut it.record) else {
                continue;
            };
            record.may_change |= record.is_adopted && on_change != OnChange::Refuse;
            if record.is_adopted && home(&record.spec.limits) == home(before) {
                let limits = &mut Arc::make_mut(&mut record.spec).limits;
                (limits.fleet, limits.local) = moved.clone();
            }
            self.forgive(heir);
        }
    }
}
