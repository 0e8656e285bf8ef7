//! All batches, by id and by name.

use super::batch::Batch;
use super::change::{Change, TaskEffects};
use super::class::{Class, ClassId};
use super::jobs::{JobIds, JobIndex};
use super::record::BatchChange;
use super::task::{Hold, Task};
use crate::machine::effects::{Effect, Outbox};
use crate::machine::format::StoredState;
use crate::machine::format::{BatchRecord, GroupRecord, Record, RecordKey, StoredTask};
use crate::machine::numbers::Numbers;
use scavenge_common::ids::{BatchId, JobId, Name, TaskId};
use scavenge_common::input::InputList;
use scavenge_common::receipt::Set;

use scavenge_common::spec::BatchSpec;
use scavenge_common::time::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// Owns every batch, and never lends out a batch or a task mutably.
#[derive(Default)]
pub struct Tasks {
    last_batch: BatchId,
    batches: BTreeMap<BatchId, Batch>,
    names: BTreeMap<Name, BatchId>,
    job_ids: JobIds,
    job_index: JobIndex,
    /// Removed batches of which the store still holds records.
    unpurged: BTreeSet<BatchId>,
}

impl Tasks {
    pub fn batches(&self) -> impl Iterator<Item = &Batch> + Clone {
        self.batches.values()
    }

    pub fn batch(&self, id: BatchId) -> Option<&Batch> {
        self.batches.get(&id)
    }

    pub fn named(&self, name: &Name) -> Option<&Batch> {
        self.batch(*self.names.get(name)?)
    }

    pub(super) fn job_index(&self) -> &JobIndex {
        &self.job_index
    }

    /// The jobs that go by this name, oldest first.
    pub fn jobs_named(&self, name: &str) -> &BTreeSet<BatchId> {
        self.job_index.named(name)
    }

    /// The first of `count` new job ids in a row.
    pub fn take_job_ids(&mut self, count: u64, now: Timestamp, out: &mut Outbox) -> JobId {
        self.job_ids.take(count, now, out)
    }

    pub fn class(&self, id: ClassId) -> Option<Class<'_>> {
        self.batch(id.batch)?.class(id)
    }

    pub fn class_of(&self, id: TaskId) -> Option<Class<'_>> {
        self.batch(id.batch)?.class_of(id.number)
    }

    /// The classes, of all batches, that have unfinished tasks.
    pub fn classes(&self) -> impl Iterator<Item = Class<'_>> + Clone {
        self.batches().filter(|batch| batch.counts.unfinished() > 0).flat_map(Batch::classes)
    }

    pub fn task(&self, id: TaskId) -> Option<&Task> {
        self.batch(id.batch)?.task(id.number)
    }

    /// The task's name as users see it.
    pub fn label(&self, id: TaskId) -> String {
        self.batch(id.batch).map_or_else(|| format!("?/{}", id.number), |it| it.label(id.number))
    }

    /// Changes a task. Returns `None` if there is no such task, or the change means nothing in its
    /// present state.
    pub fn change(&mut self, id: TaskId, change: Change, out: &mut Outbox) -> Option<TaskEffects> {
        let (batch, needs_storing) = (self.batches.get_mut(&id.batch)?, change.needs_storing());
        let moved = batch.apply(id.number, change)?;
        if needs_storing {
            out.put(Record::Task(id, batch.task(id.number)?.into()));
        }
        out.replan();
        Some(moved)
    }

    /// Changes and stores the batch's record, if there is such a batch.
    pub fn change_batch(&mut self, id: BatchId, change: BatchChange, out: &mut Outbox) {
        if let Some(batch) = self.batches.get_mut(&id).filter(|it| it.record.admits(&change)) {
            batch.change_record(change);
            out.put(Record::Batch(batch.record.clone()));
            out.replan();
        }
    }

    /// Keeps a task out of line until its task in the step before is done, or lets it go.
    pub fn hold(&mut self, id: TaskId, is_held: bool) {
        self.batches.entry(id.batch).and_modify(|batch| batch.hold(id.number, is_held));
    }

    /// Makes the batch, or gives it what `spec` says of a whole batch.
    pub fn define(&mut self, spec: BatchSpec, now: Timestamp, out: &mut Outbox) -> BatchId {
        let id = self.names.get(&spec.name).copied().unwrap_or_else(|| {
            self.last_batch.0 += 1;
            out.put(Record::LastBatch(self.last_batch));
            self.restore_batch(BatchRecord::new(self.last_batch, spec.clone(), now));
            self.last_batch
        });
        self.change_batch(id, BatchChange::Define(spec.into()), out);
        id
    }

    /// Gives these tasks, which may be yet to come, the recipe, options and variables of `spec`.
    pub fn regroup(&mut self, id: BatchId, numbers: &Numbers, spec: BatchSpec, out: &mut Outbox) {
        let Some(batch) = self.batches.get_mut(&id).filter(|_| !numbers.is_empty()) else { return };
        for group in batch.regroup(numbers, spec) {
            match batch.groups.record(group) {
                Some(record) => out.put(Record::Group(id, record)),
                None => out.delete(RecordKey::group(id, group)),
            }
        }
        out.put(Record::Batch(batch.record.clone()));
        out.replan();
    }

    pub fn append(&mut self, id: BatchId, inputs: InputList, out: &mut Outbox) {
        let Some(batch) = self.batches.get_mut(&id) else { return };
        let mut first = batch.last_number() + 1;
        for page in inputs.clone().into_pages() {
            let count = page.len() as u32;
            out.put(Record::Inputs(batch.id_of(first), page));
            first += count;
        }
        batch.add(inputs);
    }

    /// Deletes the batch's own record. Its other records may be millions, and are deleted a few at
    /// a time.
    pub fn remove(&mut self, id: BatchId, out: &mut Outbox) -> Option<BatchRecord> {
        let Batch { record, .. } = self.batches.remove(&id)?;
        self.names.remove(&record.spec.name);
        self.job_index.remove(&record);
        out.delete(RecordKey::batch(id));
        out.push(Effect::Purge(id));
        out.replan();
        Some(record)
    }

    pub fn note_finish(&mut self, id: BatchId, now: Timestamp) {
        self.batches.entry(id).and_modify(|batch| batch.pace.note_finish(now));
    }

    /// Stores a set of a receipt, unless the batch has it.
    pub fn add_set(&mut self, id: BatchId, set: &Set, out: &mut Outbox) {
        if self.restore_set(id, set) {
            out.put(Record::Set(id, set.clone()));
            out.replan();
        }
    }

    /// Returns whether the set is new to a batch that exists.
    pub fn restore_set(&mut self, id: BatchId, set: &Set) -> bool {
        self.batches.get_mut(&id).is_some_and(|batch| batch.sources.learn(set))
    }

    pub fn restore_last_batch(&mut self, id: BatchId) {
        self.last_batch = id;
    }

    pub fn restore_next_job(&mut self, id: JobId) {
        self.job_ids.restore(id);
    }

    pub fn restore_batch(&mut self, record: BatchRecord) {
        self.job_index.add(&record);
        self.names.insert(record.spec.name.clone(), record.id);
        self.batches.insert(record.id, Batch::new(record));
    }

    pub fn restore_group(&mut self, id: BatchId, group: GroupRecord) {
        self.batches.entry(id).and_modify(|batch| batch.groups.restore(group));
    }

    pub fn restore_inputs(&mut self, id: BatchId, inputs: InputList) {
        match self.batches.get_mut(&id) {
            Some(batch) => batch.add(inputs),
            None => _ = self.unpurged.insert(id),
        }
    }

    pub fn resume(&mut self, out: &mut Outbox) {
        std::mem::take(&mut self.unpurged).into_iter().for_each(|id| out.push(Effect::Purge(id)));
        for batch in self.batches.values_mut().filter(|it| !it.record.old_groups.is_empty()) {
            let ids = 1..=std::mem::take(&mut batch.record.old_groups).len() as u32;
            ids.filter_map(|id| batch.groups.record(id))
                .for_each(|it| out.put(Record::Group(batch.id(), it)));
            out.put(Record::Batch(batch.record.clone()));
        }
    }

    /// Restores a task, and returns the holds that workers have on it.
    pub fn restore_task(&mut self, id: TaskId, mut stored: StoredTask) -> Vec<Hold> {
        if let Some(batch) = self.batches.get_mut(&id.batch) {
            let is_old = stored.provenance.is_none() && stored.state == StoredState::Done;
            stored.is_stale |= is_old
                && batch.record.eras.has_outdated(stored.era, &batch.spec_of(id.number).options);
            batch.restore(id.number, stored.into());
        }
        self.task(id).map(Task::holds).unwrap_or_default()
    }
}
