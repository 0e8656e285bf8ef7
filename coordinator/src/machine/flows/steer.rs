//! Removing batches, and stopping the pool.

use super::apply::{add_chore, change};
use super::pipeline;
use super::restart;
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, Files, Restart};
use crate::machine::links::{After, Until};
use crate::machine::parts::Parts;
use crate::machine::plan::dependencies::{self, Standing, standing};
use crate::machine::plan::has_ended;
use crate::machine::tasks::{Batch, BatchChange, Change};
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::spec::Dependency;
use std::collections::{BTreeMap, BTreeSet};

pub fn remove(parts: &mut Parts, out: &mut Outbox, name: &Name) -> Result<u64, Problem> {
    let batch = parts.tasks.find(name)?;
    let (id, count, name) = (batch.id(), batch.last_number(), &batch.name().clone());
    let held = parts.roster.workers().flat_map(|worker| &worker.attempts).map(|it| it.task);
    for task in held.filter(|task| task.batch == id).collect::<BTreeSet<_>>() {
        change(parts, out, task, Change::Cancel { keeps_folders: true });
    }
    for step in parts.after.next_steps(id) {
        // These are reading the results that are about to go.
        let held = parts.roster.workers().flat_map(|worker| &worker.attempts).map(|it| it.task);
        let numbers = held.filter(|task| task.batch == step).map(|task| task.number).collect();
        restart::start_over(parts, out, step, numbers, Restart::PreviousGone);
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

/// Stops batches from waiting for one that is being removed, if it has done what they wait for.
fn excuse_waiters(parts: &mut Parts, out: &mut Outbox, name: &Name) {
    let tasks = &parts.tasks;
    let Some(batch) = tasks.named(name) else { return };
    let (has_ended, is_done) = (has_ended(tasks, batch), batch.is_done());
    let excuse = |waiter: &Batch| {
        let links = &waiter.spec().links;
        let is_met = |it: &&Dependency| it.batch == *name && standing(tasks, it) == Standing::Met;
        let met = Vec::from_iter(links.dependencies.on.iter().filter(is_met).cloned());
        let waits = !met.is_empty() || (has_ended && links.awaited().any(|other| other == name));
        waits.then(|| (waiter.id(), met))
    };
    for (waiter, met) in Vec::from_iter(tasks.batches().filter_map(excuse)) {
        let change = BatchChange::StopWaitingFor { batch: name, is_done, met };
        parts.tasks.change_batch(waiter, change, out);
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
    parts.after = After::new(named, steps, &parts.lineage, |id| dependencies::named(tasks, id));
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
