//! Adding work, and recognising work that is submitted again.

use super::pipeline;
use super::steer::relink;
use super::sweep::{outdate, outdate_waiters};
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Pass};
use crate::machine::numbers::{Numbers, TaskSet};
use crate::machine::parts::Parts;
use crate::machine::plan::{Admission, resolve_links};
use crate::machine::show::{caveats, changes_of};
use crate::machine::tasks::BatchChange;
use scavenge_common::ids::{AttemptId, BatchId, WorkerId};
use scavenge_common::input::InputList;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{OnChange, Placement, Submission, SubmitSummary};
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::spec::{Affinity, LiveOptions};
use std::collections::BTreeMap;

/// Takes a submission by the user. Returns its summary, and the passes that are left to make over
/// existing tasks.
pub fn submit(
    parts: &mut Parts,
    out: &mut Outbox,
    mut work: Submission,
) -> Result<(SubmitSummary, Vec<Pass>), Problem> {
    resolve_links(&parts.tasks, &mut work.spec.links);
    let old = parts.tasks.named(&work.spec.name).map(|old| old.spec());
    let (before, old_links) =
        old.map(|it| (it.options.clone(), it.links.clone())).unwrap_or_default();
    let (placement, on_change) = (work.placement.clone(), work.on_change);
    work.spec.options.home = match &placement {
        Placement::AsBefore => before.home.clone(),
        Placement::Local => Affinity { fleet: None, local: true },
        Placement::Anywhere => Affinity::default(),
        Placement::Fleet(name) => Affinity::on_fleet(name.clone()),
        Placement::Pilots(order) => Affinity::on_fleet(parts.fleets.registry().name_for(order)),
    };
    let (links, fleet) = (work.spec.links.clone(), work.spec.options.home.fleet.clone());
    let old_live_options = live_options_of_attempts(parts);
    let (mut summary, pass) = add(parts, out, work)?;
    let (id, mut passes) = (pass.batch, vec![pass]);
    passes.extend(resume_family(parts, out, id, &summary, &before.home, on_change));
    for name in links.awaited().filter(|name| old_links.awaited().all(|old| old != *name)) {
        if let Some(later) = parts.tasks.named(name).map(|it| it.id()).filter(|other| *other > id) {
            outdate(parts, out, id, later);
        }
    }
    match (on_change, parts.tasks.batch(id)) {
        (OnChange::Refuse, Some(batch)) => summary.warnings.extend(caveats(parts, batch, &before)),
        (OnChange::KeepDone, Some(batch)) => {
            let trusted = batch.totals.done_after_eviction.iter().copied().collect();
            parts.tasks.change_batch(id, BatchChange::KeepDone { trusted }, out)
        }
        _ => {}
    }
    parts.roster.forget_remarks();
    amend_attempts(parts, out, old_live_options);
    if let (Placement::Pilots(order), Some(name)) = (placement, fleet) {
        parts.fleets.set(name, *order);
    }
    Ok((summary, passes))
}

/// Adds a submission wholly or not at all: every check comes before the first change. The returned
/// pass runs known inputs again.
pub(super) fn add(
    parts: &mut Parts,
    out: &mut Outbox,
    mut work: Submission,
) -> Result<(SubmitSummary, Pass), Problem> {
    let old_link =
        parts.tasks.named(&work.spec.name).map(|old| old.spec().links.after_each.clone());
    take_inputs_of_previous(parts, &mut work);
    let mut admission = Admission::of(&parts.tasks, &work)?;
    let (changes, warning) = changes_of(&parts.tasks, &work.spec, &admission);
    let Submission { spec, inputs, on_change, .. } = work;
    let new = first_of_each_new(inputs, std::mem::take(&mut admission.numbers), admission.known);
    let mut summary = SubmitSummary {
        numbers: admission.listed.ranges().collect(),
        added: new.len() as u64,
        fleet: spec.options.home.fleet.clone(),
        changes,
        warnings: Vec::from_iter(warning),
        ..SubmitSummary::default()
    };
    let id = parts.tasks.define(spec, &admission.target, parts.now, out);
    if let Some(batch) = parts.tasks.batch(id).filter(|_| on_change != OnChange::Redo) {
        let known = admission.listed.iter().map_while(|it| batch.task(it));
        summary.already_done = known.filter(|task| task.is_done()).count() as u64;
    }
    parts.tasks.append(id, new.clone(), out);
    relink(parts);
    let link = parts.tasks.batch(id).and_then(|batch| batch.spec().links.after_each.clone());
    if link != old_link.clone().flatten() {
        pipeline::hold_from(parts, id, 1);
    } else if link.is_some() {
        pipeline::hold_from(parts, id, admission.known + 1);
    }
    // If a new batch has later steps, it replaces a removed one, and they have results from before.
    if old_link.is_none() {
        parts.after.next_steps(id).into_iter().for_each(|step| outdate(parts, out, step, id));
    }
    if summary.added > 0 {
        let grown = pipeline::forward_inputs(parts, out, id, &new);
        grown.into_iter().chain([id]).for_each(|batch| outdate_waiters(parts, out, batch));
    }
    Ok((summary, admission.pass(id)))
}

/// Takes the inputs of the step before afresh, as it may have grown since the command looked at it.
fn take_inputs_of_previous(parts: &Parts, work: &mut Submission) {
    let link = work.spec.links.after_each.as_ref().filter(|link| link.gives_inputs);
    if let Some(before) = link.and_then(|link| parts.tasks.named(&link.batch)) {
        work.inputs = before.inputs.all().clone();
    }
}

/// Keeps the first occurrence of each new input. New inputs are numbered after `known`, in the
/// order in which they first come.
fn first_of_each_new(inputs: InputList, numbers: Vec<u32>, known: u32) -> InputList {
    let mut last = known;
    inputs.filtered(numbers.into_iter().map(|number| {
        let is_new = number > last;
        last = last.max(number);
        is_new
    }))
}

/// Extends a repeated submission to the tasks that its tasks have added: failed ones are requeued,
/// and child batches that ran where the batch did move with it.
fn resume_family(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    summary: &SubmitSummary,
    from: &Affinity,
    on_change: OnChange,
) -> Vec<Pass> {
    let to = &parts.tasks.batch(id).map(|batch| batch.options().home.clone()).unwrap_or_default();
    let mut family = TaskSet::new();
    for child_batch in parts.lineage.child_batches_of(id) {
        parts.tasks.change_batch(
            child_batch,
            BatchChange::FollowParent { on_change, from, to },
            out,
        );
        family.insert(child_batch, Numbers::new());
    }
    // Tasks that start over add their children again.
    if on_change != OnChange::Redo {
        let listed = TaskSet::from([(id, Numbers::from_iter(&summary.numbers))]);
        for (batch, numbers) in parts.lineage.descendants(&listed) {
            family.entry(batch).or_default().ranges_insert(numbers);
        }
    }
    let pass = |(batch, numbers): (BatchId, Numbers)| Pass {
        is_counted: false,
        ..Pass::new(batch, Action::Requeue, numbers.ranges().collect())
    };
    family.into_iter().map(pass).collect()
}

fn live_options_of_attempts(parts: &Parts) -> BTreeMap<(WorkerId, AttemptId), LiveOptions> {
    let held = parts
        .roster
        .iter()
        .flat_map(|(id, it)| it.attempts.iter().map(move |attempt| (id, *attempt)));
    held.filter_map(|key| Some((key, parts.tasks.class_of(key.1.task)?.options.live()))).collect()
}

/// Sends running attempts their new options, where those have changed.
fn amend_attempts(
    parts: &mut Parts,
    out: &mut Outbox,
    old: BTreeMap<(WorkerId, AttemptId), LiveOptions>,
) {
    for (key @ (id, attempt), live_options) in live_options_of_attempts(parts) {
        if old.get(&key) != Some(&live_options) {
            out.send(id, ToWorker::Amend(attempt, live_options));
        }
    }
}
