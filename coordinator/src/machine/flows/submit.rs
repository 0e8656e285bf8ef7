//! Adding work, and recognising work that is submitted again.

use super::steer::relink;
use super::{fleet_size, pipeline, restart};
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Pass};
use crate::machine::numbers::{Numbers, TaskSet};
use crate::machine::parts::Parts;
use crate::machine::plan::{Admission, resolve, take_inputs_of_previous};
use crate::machine::show::summary_of;
use crate::machine::tasks::Change;
use crate::machine::tasks::{BatchChange, Tasks};
use scavenge_common::ids::{AttemptId, BatchId, TaskId, WorkerId};
use scavenge_common::input::{Input, InputList};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{OnChange, Placement, Submission, SubmitSummary};
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::spec::{Affinity, BatchSpec, LiveOptions, Options};
use scavenge_common::text::Text;
use std::collections::{BTreeMap, BTreeSet};

/// Takes a submission by the user. Returns its summary, and the passes that are left to make over
/// existing tasks.
pub fn submit(
    parts: &mut Parts,
    out: &mut Outbox,
    mut work: Submission,
) -> Result<(SubmitSummary, Vec<Pass>), Problem> {
    resolve(parts, &mut work);
    let (placement, on_change) = (work.placement.clone(), work.on_change);
    let fleet = work.spec.options.home.fleet.clone();
    let old_live_options = live_options_of_attempts(parts);
    let Added { mut summary, pass, stale, leaves_some_out, left_homes, .. } =
        add(parts, out, work)?;
    let (id, mut passes, listed) = (pass.batch, vec![pass], Numbers::from_iter(&summary.numbers));
    passes.splice(
        ..0,
        (!stale.is_empty()).then(|| Pass::new(id, Action::Redo, stale.ranges().collect())),
    );
    passes.extend(resume_family(parts, out, id, &listed, &left_homes, on_change));

    parts.roster.forget_remarks();
    amend_attempts(parts, out, old_live_options);
    if let (Placement::Pilots(order), Some(name)) = (placement, fleet) {
        summary.pilots = Some(fleet_size::order(parts, out, id, name, *order, leaves_some_out));
    }
    Ok((summary, passes))
}

pub(super) struct Added {
    pub summary: SubmitSummary,
    /// The pass that runs known inputs again.
    pub pass: Pass,
    /// The tasks that are new, or that were abandoned until now.
    pub created: Numbers,
    /// The tasks that start over, though the others do not.
    pub stale: Numbers,
    leaves_some_out: bool,
    /// Where the listed tasks ran, if the submission has moved them.
    left_homes: BTreeSet<Affinity>,
}

/// Adds a submission wholly or not at all: every check comes before the first change.
pub(super) fn add(
    parts: &mut Parts,
    out: &mut Outbox,
    mut work: Submission,
) -> Result<Added, Problem> {
    let old_link =
        parts.tasks.named(&work.spec.name).map(|old| old.spec().links.after_each.clone());
    take_inputs_of_previous(&parts.tasks, &mut work);
    let mut admission = Admission::of(&parts.tasks, &work)?;
    let keeps_homes = work.placement == Placement::AsBefore && work.parent.is_none();
    let given = receivers(&parts.tasks, &work, &admission);
    let summary = summary_of(&parts.tasks, &work, &admission);
    let Submission { mut spec, inputs, typed, .. } = work;
    (spec.links, spec.caps) = (admission.links.clone(), admission.caps.clone());
    let new = first_of_each_new(inputs, std::mem::take(&mut admission.numbers), admission.known);

    let id = parts.tasks.define(spec.clone(), parts.now, out);
    note_typed(parts, out, id, typed, &summary);
    let staying = if keeps_homes { admission.listed_again() } else { Numbers::new() };
    let left_homes =
        homes_of(&parts.tasks, id, &(admission.listed_again() - &staying)).into_keys().collect();
    for (home, numbers) in homes_of(&parts.tasks, id, &staying) {
        let options = Options { home, ..spec.options.clone() };
        parts.tasks.regroup(id, &numbers, BatchSpec { options, ..spec.clone() }, out);
    }
    parts.tasks.regroup(id, &(given - staying), spec, out);
    let is_abandoned = |number: &u32| {
        parts.tasks.task(TaskId { batch: id, number: *number }).is_some_and(|it| it.is_abandoned)
    };
    let revived = Numbers::from_iter(admission.listed_again().iter().filter(is_abandoned));
    revived.iter().for_each(|number| restart::revive(parts, out, TaskId { batch: id, number }));
    let inputs_of = |numbers: &Numbers| {
        let all = parts
            .tasks
            .batch(id)
            .into_iter()
            .flat_map(|batch| numbers.iter().filter_map(|it| batch.inputs.get(it)));
        all.map(Input::from).collect()
    };
    let mut forwarded: InputList = inputs_of(&revived);
    forwarded.append(new.clone());
    let created = (&admission.listed - admission.listed_again()) | revived;

    parts.tasks.append(id, new, out);
    relink(parts);
    let link = parts.tasks.batch(id).and_then(|batch| batch.spec().links.after_each.clone());
    if link != old_link.clone().flatten() {
        pipeline::hold_from(parts, id, 1);
    } else if link.is_some() {
        pipeline::hold_from(parts, id, admission.known + 1);
    }
    // If a new batch has later steps, it replaces a removed one, and they have results from before.
    for step in parts.after.next_steps(id).into_iter().filter(|_| old_link.is_none()) {
        let done = parts
            .tasks
            .batch(step)
            .into_iter()
            .flat_map(|it| it.touched_tasks())
            .filter(|it| it.1.is_done());
        for number in Vec::from_iter(done.map(|it| it.0)) {
            super::apply::change(parts, out, TaskId { batch: step, number }, Change::MarkStale);
        }
    }
    if !forwarded.is_empty() {
        pipeline::forward_inputs(parts, out, id, &forwarded);
    }
    Ok(Added {
        summary,
        pass: admission.pass(id),
        stale: admission.stale.clone(),
        created,
        leaves_some_out: admission.leaves_some_out,
        left_homes,
    })
}

/// Keeps the command line, unless it is for a lesser part of the batch than an earlier one.
fn note_typed(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    typed: Option<Vec<Text>>,
    summary: &SubmitSummary,
) {
    let is_for_most = summary
        .unlisted
        .as_ref()
        .is_none_or(|it| it.count <= Numbers::from_iter(&summary.numbers).len());
    if let Some(words) = typed
        && (is_for_most || parts.tasks.batch(id).is_some_and(|it| it.record.typed.is_none()))
    {
        parts.tasks.change_batch(id, BatchChange::NoteTyped(words), out);
    }
}

/// The tasks that get the submission's recipe, options and variables. Unless a task asks for more,
/// what it lists again stays as it is.
fn receivers(tasks: &Tasks, work: &Submission, admission: &Admission) -> Numbers {
    let only_adds = work.parent.is_some() && work.on_change == OnChange::Refuse;
    let known = tasks.named(&work.spec.name).filter(|_| only_adds);
    let stays = |number: &u32| {
        known.and_then(|it| it.task(*number)).is_some_and(|it| !it.is_stale && !it.is_abandoned)
    };
    &admission.listed - Numbers::from_iter(admission.listed_again().iter().filter(stays))
}

/// These tasks of the batch, by where they run.
fn homes_of(tasks: &Tasks, id: BatchId, numbers: &Numbers) -> BTreeMap<Affinity, Numbers> {
    let mut homes = BTreeMap::<_, Numbers>::new();
    let Some(batch) = tasks.batch(id) else { return homes };
    for (group, numbers) in batch.groups.split(numbers) {
        *homes.entry(batch.groups.get(group).spec.options.home.clone()).or_default() |= numbers;
    }
    homes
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
/// and those that ran where their parents did move with them.
fn resume_family(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    listed: &Numbers,
    from: &BTreeSet<Affinity>,
    on_change: OnChange,
) -> Vec<Pass> {
    let mut family = TaskSet::new();
    for child_batch in parts.lineage.child_batches_of(id) {
        parts.tasks.change_batch(child_batch, BatchChange::FollowParent(on_change), out);
        family.insert(child_batch, Numbers::new());
    }
    // Tasks that start over add their children again.
    if on_change != OnChange::Redo {
        for (batch, numbers) in parts.lineage.descendants(&TaskSet::from([(id, listed.clone())])) {
            family.entry(batch).or_default().ranges_insert(numbers);
        }
    }
    if let Some(to) = parts.tasks.batch(id).map(|it| it.options().home.clone()) {
        family
            .iter()
            .for_each(|(batch, numbers)| move_children(parts, out, *batch, numbers, from, &to));
    }
    let pass = |(batch, numbers): (BatchId, Numbers)| Pass {
        is_counted: false,
        ..Pass::new(batch, Action::Requeue, numbers.ranges().collect())
    };
    family.into_iter().map(pass).collect()
}

/// Moves those of these children that ran where their parents did.
fn move_children(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    numbers: &Numbers,
    from: &BTreeSet<Affinity>,
    to: &Affinity,
) {
    let Some(batch) = parts.tasks.batch(id).filter(|it| it.record.is_from_task) else { return };
    let (latest, split) = (batch.record.latest_group, batch.groups.split(numbers));
    let mut groups = Vec::from_iter(
        split.into_iter().map(|(id, numbers)| (id, batch.groups.get(id).spec.clone(), numbers)),
    );
    // The latest command must stay the latest.
    groups.sort_by_key(|(id, ..)| *id == latest);
    for (_, spec, numbers) in groups {
        if from.contains(&spec.options.home) && spec.options.home != *to {
            let options = Options { home: to.clone(), ..spec.options.clone() };
            parts.tasks.regroup(
                id,
                &numbers,
                BatchSpec { options, ..BatchSpec::clone(&spec) },
                out,
            );
        }
    }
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
