//! Adding work, and knowing the same work again.

use super::Queue;
use super::batch::{Batch, BatchRecord, number_inputs};
use super::selection::ranges;
use super::task::State;
use crate::machine::records::Record;
use scavenge_common::batch::BatchSpec;
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::input::{Input, MOST_TASKS};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{OnChange, Receipt};
use scavenge_common::text::counted;
use std::sync::Arc;

const INPUTS_PER_RECORD: usize = 1024;

impl Queue {
    pub(in crate::machine) fn named(&self, name: &Name) -> Option<&Batch> {
        self.batches.values().find(|batch| batch.name() == name)
    }

    pub(in crate::machine) fn submit(
        &mut self,
        spec: BatchSpec,
        inputs: Vec<Input>,
        on_change: OnChange,
    ) -> Result<Receipt, Problem> {
        let before = self.named(&spec.name).map(|old| old.limits().clone()).unwrap_or_default();
        let (id, receipt) = self.add(spec, inputs, on_change, true)?;
        self.resume_descendants(id, &receipt.numbers, &before, on_change);
        self.remarks.clear();
        if self.batches.get(&id).is_some_and(|batch| batch.limits().terms() != before.terms()) {
            self.amend_batch(id);
        }
        self.relink();
        Ok(receipt)
    }

    /// All or nothing: every check comes before the first change. Known inputs are run again only
    /// if it `requeues`.
    pub(super) fn add(
        &mut self,
        spec: BatchSpec,
        inputs: Vec<Input>,
        on_change: OnChange,
        requeues: bool,
    ) -> Result<(BatchId, Receipt), Problem> {
        self.check_after(&spec)?;
        let old = self.named(&spec.name);
        let changed = old.filter(|old| old.record.spec.recipe != spec.recipe);
        if let (Some(old), OnChange::Refuse) = (changed, on_change) {
            refuse_other_work(old, &spec)?;
        }
        let (is_changed, known) = (changed.is_some(), old.map_or(0, Batch::last_number));
        let mut numbers = number_inputs(old.map_or(&[], |old| &old.inputs), &inputs);
        if numbers.iter().any(|&number| number as usize > MOST_TASKS) {
            let cause = format!("a batch holds at most {MOST_TASKS} tasks");
            return Err(Problem::usage(cause, "put the rest in another batch, with --name"));
        }

        let mut receipt = Receipt { fleet: spec.limits.fleet.clone(), ..Receipt::default() };
        let id = self.define(spec);
        let (mut new, mut each, mut last) = (inputs, numbers.iter(), known);
        new.retain(|_| each.next().filter(|&&it| it > last).inspect(|&&it| last = it).is_some());
        receipt.added = new.len() as u64;
        numbers.sort_unstable();
        numbers.dedup();
        receipt.numbers = ranges(numbers.iter().copied());
        numbers.retain(|&number| number <= known);

        // With another command, results of inputs that are not listed are as stale as the rest.
        let redo = on_change == OnChange::Redo;
        let again = if redo && is_changed { (1..=known).collect() } else { numbers.clone() };
        receipt.requeued = if requeues { self.requeue(id, &again, redo) } else { 0 };
        let tasks = numbers.iter().filter_map(|&number| self.task(TaskId { batch: id, number }));
        receipt.already_done = tasks.filter(|task| task.state == State::Done).count() as u64;
        self.append(id, new);
        if let Some(batch) = self.batches.get_mut(&id).filter(|_| is_changed) {
            batch.record.done_before = batch.counts.done;
        }
        if requeues {
            self.forgive(id)
        } else {
            self.save_batch(id)
        }
        Ok((id, receipt))
    }

    /// Makes the batch, or gives it the new spec. The caller stores its record.
    fn define(&mut self, mut spec: BatchSpec) -> BatchId {
        let snapshot = spec.recipe.snapshot.clone();
        if let Some(batch) = self.batches.values_mut().find(|batch| *batch.name() == spec.name) {
            // These serve the tasks that it already has too.
            spec.limits.stages |= batch.limits().stages;
            spec.limits.binds.extend(batch.limits().binds.iter().cloned());
            spec.limits.binds.sort();
            spec.limits.binds.dedup();
            let snapshots = &mut batch.record.snapshots;
            snapshots.extend(snapshot.filter(|name| !snapshots.contains(name)));
            if batch.record.spec.recipe != spec.recipe {
                batch.forget_durations();
            }
            if *batch.record.spec != spec {
                batch.record.spec = Arc::new(spec);
                batch.record.revision += 1;
            }
            return batch.record.id;
        }
        self.last_batch.0 += 1;
        let (id, spec) = (self.last_batch, Arc::new(spec));
        self.put(Record::LastBatch(id));
        let submitted = self.now;
        let record = BatchRecord {
            id,
            spec,
            revision: 1,
            submitted,
            forgiven: 0,
            done_before: 0,
            snapshots: snapshot.into_iter().collect(),
            is_adopted: false,
            may_change: false,
            refusal: None,
            breakdown: None,
            loss: None,
        };
        self.batches.insert(id, Batch::new(record));
        id
    }

    fn append(&mut self, id: BatchId, inputs: Vec<Input>) {
        for chunk in inputs.chunks(INPUTS_PER_RECORD) {
            let Some(batch) = self.batches.get_mut(&id) else { return };
            let first = batch.id_of(batch.last_number() + 1);
            batch.add(chunk.to_vec());
            self.put(Record::Inputs(first, chunk.to_vec()));
        }
    }
}

fn refuse_other_work(old: &Batch, new: &BatchSpec) -> Result<(), Problem> {
    let (done, live) = (old.counts.done, old.counts.unfinished());
    let saved = old.tasks().filter(|task| task.has_saved && task.folders.is_some()).count();
    // A paused batch with nothing running is waiting for just such a change.
    if done == 0 && saved == 0 && (live == 0 || (old.is_paused() && old.counts.running == 0)) {
        return Ok(());
    }
    let differences = old.record.spec.recipe.differences(&new.recipe).join("\n");
    Err(Problem::usage(
        format!(
            "batch {} has {}, {} and {}, and this is not the same work:\n{differences}",
            old.name(),
            counted(done, "result"),
            counted(saved, "checkpoint"),
            counted(live, "unfinished task"),
        ),
        "add --keep-done to keep its results and checkpoints and go on the new way, --redo to \
         delete them and compute the whole batch again, or --name to start another batch",
    ))
}
