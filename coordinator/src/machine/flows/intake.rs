//! Adding work, and knowing the same work again.

use super::steer::{forgive, relink, requeue};
use crate::machine::effects::Outbox;
use crate::machine::links::refuse_circle;
use crate::machine::numbers::{Numbers, TaskSet};
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Inputs, State, Task, Tasks};
use scavenge_common::batch::{BatchSpec, Limits};
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::input::{Input, MOST_TASKS};
use scavenge_common::problem::{Kind, Problem};
use scavenge_common::protocol::client::{OnChange, Placement, Receipt, Submission};
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::text::counted;
use std::sync::Arc;

/// A submission by the user.
pub fn submit(parts: &mut Parts, out: &mut Outbox, work: Submission) -> Result<Receipt, Problem> {
    let Submission { mut spec, inputs, on_change, placement, .. } = work;
    let before = parts.tasks.named(&spec.name).map(|old| old.limits().clone()).unwrap_or_default();
    let (fleet, local) = match &placement {
        Placement::AsBefore => home(&before),
        Placement::Local => (None, true),
        Placement::Fleet(name) => (Some(name.clone()), false),
        Placement::Pilots(order) => (Some(parts.fleets.name_for(order)), false),
    };
    (spec.limits.fleet, spec.limits.local) = (fleet.clone(), local);
    let has_new_terms = spec.limits.terms() != before.terms();
    let (id, receipt) = add(parts, out, spec, inputs, on_change, true)?;
    resume_descendants(parts, out, id, Numbers::from_iter(&receipt.numbers), &before, on_change);
    parts.roster.forget_remarks();
    if has_new_terms {
        amend_attempts(parts, out, id);
    }
    relink(parts);
    if let (Placement::Pilots(order), Some(name)) = (placement, fleet) {
        parts.fleets.set(name, order);
    }
    Ok(receipt)
}

/// All or nothing: every check comes before the first change. Known inputs are run again only if it
/// `requeues`.
pub(super) fn add(
    parts: &mut Parts,
    out: &mut Outbox,
    spec: BatchSpec,
    inputs: Vec<Input>,
    on_change: OnChange,
    requeues: bool,
) -> Result<(BatchId, Receipt), Problem> {
    check_after(&parts.tasks, &spec)?;
    let old = parts.tasks.named(&spec.name);
    let changed = old.filter(|old| old.record.spec.recipe != spec.recipe);
    if let (Some(old), OnChange::Refuse) = (changed, on_change) {
        refuse_other_work(old, &spec)?;
    }
    let (is_changed, known) = (changed.is_some(), old.map_or(0, Batch::last_number));
    let numbers = old.map_or(&Inputs::default(), |old| &old.inputs).numbers_for(&inputs);
    let listed = Numbers::from_iter(&numbers);
    if listed.last().is_some_and(|last| last as usize > MOST_TASKS) {
        let cause = format!("a batch holds at most {MOST_TASKS} tasks");
        return Err(Problem::usage(cause, "put the rest in another batch, with --name"));
    }

    let new = first_of_each_new(inputs, &numbers, known);
    let mut receipt = Receipt {
        numbers: listed.ranges().collect(),
        added: new.len() as u64,
        fleet: spec.limits.fleet.clone(),
        ..Receipt::default()
    };
    let id = parts.tasks.define(spec, parts.now, out);
    let all_known = Numbers::from_iter([1..=known]);
    let listed = listed & &all_known;
    if requeues {
        // With another command, results of inputs that are not listed are as stale as the rest.
        let redo = on_change == OnChange::Redo;
        let again = if redo && is_changed { &all_known } else { &listed };
        receipt.requeued = requeue(parts, out, id, again, redo);
    }
    parts.tasks.append(id, new, out);
    if let Some(batch) = parts.tasks.batch(id) {
        let is_done = |task: &&Task| matches!(task.state, State::Done(_));
        let tasks = listed.iter().filter_map(|number| batch.task(number));
        receipt.already_done = tasks.filter(is_done).count() as u64;
        if is_changed {
            let done = batch.counts.done;
            parts.tasks.amend(id, out, |record| record.done_before = done);
        }
    }
    if requeues {
        forgive(parts, out, id);
    }
    Ok((id, receipt))
}

/// New inputs are numbered in the order in which they first come, from `known` on.
fn first_of_each_new(inputs: Vec<Input>, numbers: &[u32], known: u32) -> Vec<Input> {
    let mut new = Vec::new();
    for (input, number) in inputs.into_iter().zip(numbers) {
        if *number > known + new.len() as u32 {
            new.push(input);
        }
    }
    new
}

fn check_after(tasks: &Tasks, spec: &BatchSpec) -> Result<(), Problem> {
    let after = |name: &Name| tasks.named(name).map_or(&[][..], |batch| &batch.limits().after);
    refuse_circle(&spec.name, &spec.limits.after, after)?;
    for name in &spec.limits.after {
        tasks.find(name).map_err(|Problem { cause, hint, .. }| {
            let advice = "for a batch that tasks have yet to add, name theirs";
            Problem::usage(format!("--after: {cause}"), format!("{hint}; {advice}"))
        })?;
    }
    Ok(())
}

fn refuse_other_work(old: &Batch, new: &BatchSpec) -> Result<(), Problem> {
    let (done, live) = (old.counts.done, old.counts.unfinished());
    let saved =
        old.tasks().filter(|(_, it)| it.has_saved && it.attempts.folders().is_some()).count();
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
    )
    .about(Kind::OtherWork))
}

/// Where a batch runs: its fleet, and whether on the local worker.
pub(super) fn home(limits: &Limits) -> (Option<Name>, bool) {
    (limits.fleet.clone(), limits.local)
}

/// Running the same work again takes in what it has added: failed tasks are requeued, and batches
/// that ran where it did move with it.
fn resume_descendants(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    numbers: Numbers,
    before: &Limits,
    on_change: OnChange,
) {
    let Some(new_home) = parts.tasks.batch(id).map(|batch| home(batch.limits())) else { return };
    for (batch, numbers) in parts.lineage.descendants(&TaskSet::from([(id, numbers)])) {
        requeue(parts, out, batch, &Numbers::from_iter([numbers]), false);
    }
    for heir in parts.lineage.heirs_of(id) {
        parts.tasks.amend(heir, out, |record| {
            record.may_change |= record.is_adopted && on_change != OnChange::Refuse;
            if record.is_adopted && home(&record.spec.limits) == home(before) {
                let limits = &mut Arc::make_mut(&mut record.spec).limits;
                (limits.fleet, limits.local) = new_home.clone();
            }
        });
        forgive(parts, out, heir);
    }
}

/// Holds the batch's running attempts to its new terms.
fn amend_attempts(parts: &mut Parts, out: &mut Outbox, batch: BatchId) {
    let Some(terms) = parts.tasks.batch(batch).map(|it| it.limits().terms()) else { return };
    let mut misses_some = false;
    for (id, worker) in parts.roster.iter() {
        for attempt in worker.attempts.iter().filter(|attempt| attempt.task.batch == batch) {
            if worker.info.edition >= 2 {
                out.send(id, ToWorker::Amend(*attempt, terms));
            } else {
                misses_some = true;
            }
        }
    }
    if misses_some {
        parts.roster.remark(Problem::pool(
            "workers of an older scavenge keep the --timeout that their tasks began with, and \
             ignore --keep-checkpoint",
            "`scavenge stop` ends them; then run this command again",
        ));
    }
}
