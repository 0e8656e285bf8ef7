//! Removing batches, and stopping the pool.

use super::apply::{add_chore, change};
use super::pipeline;
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, Files};
use crate::machine::links::{After, Until};
use crate::machine::parts::Parts;
use crate::machine::plan::has_ended;
use crate::machine::tasks::{Batch, BatchChange, Change};
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::ToWorker;
use std::collections::{BTreeMap, BTreeSet};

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
    parts.after.next_steps(id).into_iter().for_each(|step| pipeline::hold_from(parts, step, 1));
    relink(parts);
    for (files, snapshots) in [(Files::Frozen, snapshots), (Files::Made, Vec::new())] {
        add_chore(parts, out, Chore::Remove { id, batch: name.clone(), snapshots, files });
    }
    Ok(count.into())
}

/// Stops batches from waiting for one that has ended and is being removed, so that its removal does
/// not hold them up.
fn excuse_waiters(parts: &mut Parts, out: &mut Outbox, name: &Name) {
    let Some(batch) = parts.tasks.named(name).filter(|it| has_ended(&parts.tasks, it)) else {
        return;
    };
    let is_done = batch.is_done();
    let waiters =
        parts.tasks.batches().filter(|it| it.spec().links.awaited().any(|other| other == name));
    for waiter in waiters.map(Batch::id).collect::<Vec<_>>() {
        parts.tasks.change_batch(waiter, BatchChange::StopWaitingFor { batch: name, is_done }, out);
    }
}

/// Works out again which batches wait for which. Call this once batches, their links or their
/// families have changed.
pub(super) fn relink(parts: &mut Parts) {
    let (tasks, mut named, mut steps) = (&parts.tasks, BTreeMap::new(), BTreeMap::new());
    for batch in tasks.batches() {
        let (id, links) = (batch.id(), &batch.spec().links);
        let any = links.after_any.iter().map(|name| (name, Until::Ended));
        let all = any.chain(links.after.iter().map(|name| (name, Until::Done)));
        let dependencies = BTreeMap::from_iter(
            all.filter_map(|(name, until)| Some((tasks.named(name)?.id(), until))),
        );
        named.extend((!dependencies.is_empty()).then_some((id, dependencies)));
        steps.extend(
            links.after_each.iter().filter_map(|it| Some((id, tasks.named(&it.batch)?.id()))),
        );
    }
    parts.after = After::new(named, steps, &parts.lineage);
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
