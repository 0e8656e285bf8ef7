//! Retrying, cancelling, removing and stopping.

use super::moves::change;
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, RecordKey};
use crate::machine::links::After;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::select;
use crate::machine::tasks::{Batch, Change};
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::worker::ToWorker;
use std::collections::BTreeSet;
use std::sync::Arc;

pub fn retry(
    parts: &mut Parts,
    out: &mut Outbox,
    tasks: &Selection,
    redo: bool,
) -> Result<u64, Problem> {
    let mut count = 0;
    for (batch, numbers) in select(parts, tasks)? {
        count += requeue(parts, out, batch, &numbers, redo);
        forgive(parts, out, batch);
    }
    Ok(count)
}

/// Requeues the failed and cancelled among these tasks, which keep their checkpoints. With `redo`,
/// every one starts again from nothing.
pub(super) fn requeue(
    parts: &mut Parts,
    out: &mut Outbox,
    batch: BatchId,
    numbers: &Numbers,
    redo: bool,
) -> u64 {
    let (mut count, mut published) = (0, Numbers::new());
    for id in numbers.iter().map(|number| TaskId { batch, number }) {
        let asked = if redo { Change::StartOver } else { Change::Requeue };
        let Some(moved) = change(parts, out, id, asked) else {
            change(parts, out, id, Change::ForgetTimeNeeded);
            continue;
        };
        count += 1;
        if redo {
            disown_children(parts, out, id);
        }
        let Some(outcome) = moved.withdrawn else { continue };
        if outcome.has_result {
            out.delete(RecordKey::result(id));
        }
        if outcome.has_output {
            published.insert(id.number);
        }
    }
    if let Some(batch) = parts.tasks.batch(batch).map(|batch| batch.name().clone())
        && !published.is_empty()
    {
        parts.chores.add(Chore::Clear { batch, numbers: published.ranges().collect() }, out);
    }
    count
}

fn disown_children(parts: &mut Parts, out: &mut Outbox, parent: TaskId) {
    for (batch, numbers) in parts.lineage.disown(parent, out) {
        let children = numbers.into_iter().flatten().map(|number| TaskId { batch, number });
        for child in children.filter(|child| *child != parent) {
            change(parts, out, child, Change::MarkStale);
        }
        parts.tasks.amend(batch, out, |record| record.may_change = record.is_adopted);
    }
}

/// The user has asked to go on, so failures so far no longer pause the batch.
pub(super) fn forgive(parts: &mut Parts, out: &mut Outbox, id: BatchId) {
    let Some(counts) = parts.tasks.batch(id).map(|batch| batch.counts) else { return };
    parts.tasks.amend(id, out, |record| {
        (record.forgiven, record.done_before) =
            (counts.failed, record.done_before.min(counts.done));
        (record.refusal, record.breakdown, record.loss) = (None, None, None);
    });
    parts.unfit.forget(id);
    parts.health.forget_charges(id, out);
}

pub fn cancel(parts: &mut Parts, out: &mut Outbox, tasks: &Selection) -> Result<u64, Problem> {
    let mut count = 0;
    for (batch, numbers) in select(parts, tasks)? {
        let keeps_folders = parts.tasks.batch(batch).is_some_and(|it| it.limits().resumes());
        for id in numbers.iter().map(|number| TaskId { batch, number }) {
            count += u64::from(change(parts, out, id, Change::Cancel { keeps_folders }).is_some());
        }
        // A quarantine must not bring the batch's failed tasks back.
        parts.health.forget_charges(batch, out);
    }
    Ok(count)
}

pub fn remove(parts: &mut Parts, out: &mut Outbox, name: &Name) -> Result<u64, Problem> {
    let batch = parts.tasks.find(name)?;
    let (id, count) = (batch.id(), batch.last_number());
    let held = parts.roster.workers().flat_map(|worker| &worker.attempts).map(|it| it.task);
    for task in held.filter(|task| task.batch == id).collect::<BTreeSet<_>>() {
        change(parts, out, task, Change::Cancel { keeps_folders: true });
    }
    excuse_waiters(parts, out, name);
    let mut snapshots = parts.tasks.remove(id, out).map(|it| it.snapshots).unwrap_or_default();
    snapshots.retain(|name| !parts.tasks.batches().any(|it| it.record.snapshots.contains(name)));
    parts.lineage.forget(id);
    parts.unfit.forget(id);
    parts.health.forget_charges(id, out);
    relink(parts);
    parts.chores.add(Chore::Remove { id, batch: name.clone(), snapshots }, out);
    Ok(count.into())
}

/// Removing a batch that is done does not undo it for those that waited.
fn excuse_waiters(parts: &mut Parts, out: &mut Outbox, name: &Name) {
    if !parts.tasks.named(name).is_some_and(Batch::is_done) {
        return;
    }
    let waiters = parts.tasks.batches().filter(|batch| batch.limits().after.contains(name));
    for waiter in waiters.map(Batch::id).collect::<Vec<_>>() {
        parts.tasks.amend(waiter, out, |record| {
            Arc::make_mut(&mut record.spec).limits.after.retain(|other| other != name);
        });
    }
}

/// Once batches, their `--after` or their families have changed.
pub(super) fn relink(parts: &mut Parts) {
    let tasks = &parts.tasks;
    let named = |waiter: &Batch| {
        let others = waiter.limits().after.iter().filter_map(|name| tasks.named(name));
        (waiter.id(), others.map(Batch::id).collect())
    };
    let waiters = tasks.batches().filter(|batch| !batch.limits().after.is_empty());
    parts.after = After::new(waiters.map(named).collect(), &parts.lineage);
}

/// Returns the number of workers that are told to leave.
pub fn stop(parts: &mut Parts, out: &mut Outbox) -> u64 {
    parts.is_stopped = true;
    out.replan();
    parts.roster.iter().map(|(worker, _)| out.send(worker, ToWorker::Leave)).count() as u64
}

pub fn resume(parts: &mut Parts, out: &mut Outbox) {
    parts.is_stopped = false;
    out.replan();
}
