//! Removing batches, and stopping the pool.

use super::moves::{add_chore, change};
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, Files};
use crate::machine::links::After;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Change};
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::ToWorker;
use std::collections::BTreeSet;
use std::sync::Arc;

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
    for (files, snapshots) in [(Files::Frozen, snapshots), (Files::Made, Vec::new())] {
        add_chore(parts, out, Chore::Remove { id, batch: name.clone(), snapshots, files });
    }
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
