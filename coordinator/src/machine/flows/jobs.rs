//! Job scripts. Each submission is a new batch, which is named after the job's id.

use super::child_tasks::parent_of;
use super::{chains, fleet_size, pipeline, steer, sweep};
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Chain};

use crate::machine::parts::Parts;
use crate::machine::plan::{Admission, dependencies, next_link, repeated_call};
use crate::machine::tasks::{Batch, BatchChange, Task};
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{FleetOrder, Placement, Submission, SubmitSummary};
use scavenge_common::spec::{Affinity, BatchSpec, Kind};

/// Takes a job, whose spec has the job's name where its id is to be.
pub(super) fn submit(
    parts: &mut Parts,
    out: &mut Outbox,
    mut work: Submission,
) -> Result<SubmitSummary, Problem> {
    let parent = work.parent.is_some().then(|| parent_of(&parts.tasks, &work)).transpose()?;
    let parent = parent.map(|(id, _)| id);
    dependencies::resolve(&parts.tasks, &mut work)?;
    work.spec.options.home = match &work.placement {
        Placement::Fleet(name) => Affinity::on_fleet(name.clone()),
        Placement::Pilots(order) => Affinity::on_fleet(parts.fleets.registry().name_for(order)),
        _ => Affinity { fleet: None, local: true },
    };
    give_an_id(parts, out, &mut work.spec, work.inputs.len() as u64);
    let (placement, fleet) = (work.placement.clone(), work.spec.options.home.fleet.clone());
    let id = match parent.and_then(|parent| Some((parent, repeated_call(parts, parent, &work)?))) {
        Some((parent, id)) => claim(parts, out, parent, id),
        None => add(parts, out, parent, work)?,
    };
    if let (Placement::Pilots(order), Some(name)) = (placement, &fleet) {
        order_pilots(parts, out, id, name, *order, parent);
    }
    let job = parts.tasks.batch(id).map(|batch| batch.name().clone());
    Ok(SubmitSummary { fleet, job, ..SubmitSummary::default() })
}

/// Sets the job's fleet up. If the job names no size, a fleet that exists stays as it is, and a new
/// one is as large as that of the `parent`.
fn order_pilots(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    name: &Name,
    mut order: FleetOrder,
    parent: Option<TaskId>,
) {
    let (registry, class) =
        (parts.fleets.registry(), parent.and_then(|id| parts.tasks.class_of(id)));
    if order.spec.for_jobs.as_ref().is_some_and(|asked| asked.size.is_none()) {
        if registry.get(name).is_some() {
            return;
        }
        let parents = class.and_then(|it| registry.get(it.options.home.fleet.as_ref()?));
        order.size = parents.map_or(order.size, |fleet| fleet.record.size);
    }
    fleet_size::order(parts, out, id, name.clone(), order, false);
}

fn give_an_id(parts: &mut Parts, out: &mut Outbox, spec: &mut BatchSpec, elements: u64) {
    let Kind::JobScript(script) = &mut spec.kind else { return };
    // The elements of an array have the ids that follow its own.
    let count = if script.is_array { elements + 1 } else { 1 };
    script.alias = Some(spec.name.clone());
    loop {
        let id = parts.tasks.take_job_ids(count, parts.now, out);
        (script.first_id, spec.name) = (id.0 as u32, Name::nearest(&id.to_string(), "job"));
        if parts.tasks.named(&spec.name).is_none() {
            return;
        }
    }
}

fn add(
    parts: &mut Parts,
    out: &mut Outbox,
    parent: Option<TaskId>,
    mut work: Submission,
) -> Result<BatchId, Problem> {
    // The jobs of a chain share their `--makes` paths, which no other two tasks may.
    let shared = parent.map(|_| std::mem::take(&mut work.spec.options.outputs.makes));
    let Admission { listed, .. } = Admission::of(&parts.tasks, &work)?;
    work.spec.options.outputs.makes.extend(shared.unwrap_or_default());
    let chain = parent.and_then(|parent| next_link(parts, parent, &work.spec));
    let is_a_step = work.spec.links.after_each.is_some();
    let id = parts.tasks.define(work.spec, parts.now, out);
    if let Some(words) = work.typed {
        parts.tasks.change_batch(id, BatchChange::NoteTyped(words), out);
    }
    parts.tasks.append(id, work.inputs, out);
    if let Some((parent, chain)) = parent.zip(chain) {
        parts.lineage.add(parent, id, listed, out);
        chains::extend(parts, out, id, chain);
    }
    if is_a_step || parent.is_some() {
        steer::relink(parts);
    }
    if is_a_step {
        pipeline::hold_from(parts, id, 1);
    }
    Ok(id)
}

/// Notes that the present attempt of `parent` has submitted the job `id`, so that it stands for one
/// call only.
fn claim(parts: &mut Parts, out: &mut Outbox, parent: TaskId, id: BatchId) -> BatchId {
    let setbacks = parts.tasks.task(parent).map(Task::setbacks);
    if let Some((chain, setbacks)) =
        parts.tasks.batch(id).and_then(|it| it.record.chain).zip(setbacks)
    {
        parts.tasks.change_batch(id, BatchChange::SetChain(Chain { setbacks, ..chain }), out);
    }
    id
}

/// Cancels the jobs that ask for that once their dependencies can no longer be met.
pub fn cancel_if_broken(parts: &mut Parts, out: &mut Outbox) {
    let asks =
        |it: &&Batch| it.counts.waiting > 0 && it.spec().links.dependencies.cancels_if_broken;
    // A job depends only on earlier ones, so one pass reaches the end of a chain.
    for id in Vec::from_iter(parts.tasks.batches().filter(asks).map(Batch::id)) {
        let Some(batch) = parts.tasks.batch(id) else { continue };
        let mut numbers = dependencies::broken_tasks(&parts.tasks, batch);
        sweep::apply(parts, out, id, Action::Cancel, &mut numbers, u64::MAX);
    }
}
