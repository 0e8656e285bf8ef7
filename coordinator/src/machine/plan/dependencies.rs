//! What a job's `--dependency` means, and whether it is met.

use super::pipeline::{Blocker, blocker, step_before};

use crate::machine::numbers::Numbers;
use crate::machine::tasks::{Batch, Meant, Tasks};
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Submission;
use scavenge_common::protocol::view::Counts;
use scavenge_common::spec::{Condition, Dependencies, Dependency, Previous};
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Met,
    Pending,
    /// The awaited job has ended in the other way, or was removed.
    Broken,
}

/// What keeps a job from starting.
pub enum Unmet {
    Removed(Name),
    Awaited(Vec<BatchId>),
}

/// Replaces the ids and names in a new job's dependencies with the batches that they mean now.
pub fn resolve(tasks: &Tasks, work: &mut Submission) -> Result<(), Problem> {
    let (links, indices) = (&mut work.spec.links, &work.inputs);
    let one_is_enough = links.dependencies.one_is_enough;
    let of_the_option =
        |it: Problem| Problem { cause: format!("--dependency: {}", it.cause), ..it };
    for typed in std::mem::take(&mut links.dependencies.on) {
        let all = tasks.resolve(typed.batch.as_str()).map_err(of_the_option)?;
        if one_is_enough && all.len() > 1 {
            tasks.only_one(typed.batch.as_str()).map_err(of_the_option)?;
        }
        for Meant { batch: other, number } in all {
            let (batch, number) = (other.name().clone(), number.or(typed.number));
            let has_counterparts = || {
                let mut indices = indices.iter();
                number.is_none() && indices.all(|index| other.inputs.find(index).is_some())
            };
            let condition = match typed.condition {
                Condition::EachSucceeded
                    if links.after_each.is_none() && !one_is_enough && has_counterparts() =>
                {
                    links.after_each = Some(Previous { batch, gives_inputs: false });
                    continue;
                }
                // As under Slurm, an element with no counterpart waits for the whole job.
                Condition::EachSucceeded => Condition::Succeeded,
                other => other,
            };
            links.dependencies.on.push(Dependency { condition, batch, number });
        }
    }
    Ok(())
}

pub fn standing(tasks: &Tasks, dependency: &Dependency) -> Standing {
    let Some(batch) = tasks.named(&dependency.batch) else { return Standing::Broken };
    let mut counts = batch.counts;
    if let Some(task) = dependency.number.and_then(|number| batch.task(number)) {
        counts = Counts::default();
        *counts.of(task.shown_state()) = 1;
    }
    let (has_ended, is_done) = (counts.unfinished() == 0, counts.done == counts.total());
    let is_met = match dependency.condition {
        Condition::Started => counts.waiting == 0,
        Condition::Ended => has_ended,
        Condition::Succeeded | Condition::EachSucceeded => is_done,
        Condition::Failed => has_ended && !is_done,
    };
    match (is_met, has_ended) {
        (true, _) => Standing::Met,
        (_, true) => Standing::Broken,
        _ => Standing::Pending,
    }
}

/// Whether the batch's dependencies let it start.
pub fn check(tasks: &Tasks, batch: &Batch) -> Result<(), Unmet> {
    let dependencies = &batch.spec().links.dependencies;
    if dependencies.is_empty() {
        return Ok(());
    }
    let rival = rival(tasks, batch);
    let unmet = dependencies.on.iter().filter(|it| standing(tasks, it) != Standing::Met);
    let unmet = Vec::from_iter(unmet.map(|it| (&it.batch, tasks.named(&it.batch))));
    let is_one_met =
        unmet.len() < dependencies.on.len() || (dependencies.is_singleton && rival.is_none());
    if (unmet.is_empty() && rival.is_none()) || (dependencies.one_is_enough && is_one_met) {
        return Ok(());
    }
    let awaited = Vec::from_iter(unmet.iter().filter_map(|it| it.1.map(Batch::id)).chain(rival));
    match unmet.iter().find(|(_, other)| other.is_none()) {
        Some((removed, _)) if awaited.is_empty() || !dependencies.one_is_enough => {
            Err(Unmet::Removed((*removed).clone()))
        }
        _ => Err(Unmet::Awaited(awaited)),
    }
}

/// The waiting tasks whose dependencies will never be met, unless the user retries a job.
pub fn broken_tasks(tasks: &Tasks, batch: &Batch) -> Numbers {
    if batch.counts.running == 0 && are_lost(batch, |it| standing(tasks, it) == Standing::Broken) {
        return Numbers::from_iter([1..=batch.last_number()]);
    }
    if step_before(tasks, batch).is_none_or(|it| it.counts.failed + it.counts.cancelled == 0) {
        return Numbers::new();
    }
    batch
        .held_back()
        .filter(|it| matches!(blocker(tasks, batch, *it), Blocker::Ended(..)))
        .collect()
}

/// Those of the batches that were only to run if another had failed, and that has succeeded. The
/// batches must come in the order of their ids.
pub fn needless<'a>(tasks: &Tasks, batches: impl Iterator<Item = &'a Batch>) -> BTreeSet<&'a Name> {
    let mut needless = BTreeSet::new();
    for batch in batches.filter(|it| it.totals.attempts == 0) {
        let is_in_vain = |it: &Dependency| {
            let has_succeeded =
                || tasks.named(&it.batch).is_some() && standing(tasks, it) == Standing::Broken;
            needless.contains(&it.batch) || (it.condition == Condition::Failed && has_succeeded())
        };
        if are_lost(batch, is_in_vain) {
            needless.insert(batch.name());
        }
    }
    needless
}

/// Whether the batch cannot start without the dependencies that `is_lost` accepts.
fn are_lost(batch: &Batch, is_lost: impl Fn(&Dependency) -> bool) -> bool {
    let Dependencies { on, is_singleton, one_is_enough, .. } = &batch.spec().links.dependencies;
    on.iter().any(&is_lost) && (!one_is_enough || (!is_singleton && on.iter().all(&is_lost)))
}

/// The batches that this one names in its dependencies.
pub fn named(tasks: &Tasks, id: BatchId) -> Vec<BatchId> {
    let all = tasks.batch(id).into_iter().flat_map(|it| &it.spec().links.dependencies.on);
    all.filter_map(|it| tasks.named(&it.batch).map(Batch::id)).collect()
}

/// The batches that this one's dependencies wait for now.
pub fn awaited(tasks: &Tasks, id: BatchId) -> Vec<BatchId> {
    match tasks.batch(id).filter(|it| it.counts.waiting > 0).map(|it| check(tasks, it)) {
        Some(Err(Unmet::Awaited(others))) => others,
        _ => Vec::new(),
    }
}

/// The job of the same name that a singleton waits for: an earlier one that is unfinished, or a
/// later one that runs.
fn rival(tasks: &Tasks, batch: &Batch) -> Option<BatchId> {
    let is_singleton = batch.spec().links.dependencies.is_singleton;
    let name = &batch.spec().script().filter(|_| is_singleton)?.job_name;
    let (jobs, id) = (tasks.jobs_named(&name.lossy()), batch.id());
    let mut others = jobs.range(..id).rev().chain(jobs.range(id..).skip(1));
    let is_in_the_way = |other: &Batch| {
        let count = if other.id() < id { other.counts.unfinished() } else { other.counts.running };
        count > 0 && other.spec().script().is_some_and(|it| it.job_name == *name)
    };
    others.find(|other| tasks.batch(**other).is_some_and(is_in_the_way)).copied()
}
