//! Adding work, and knowing the same work again.

use super::steer::relink;
use super::sweep::{outdate, outdate_waiters};
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Pass};
use crate::machine::numbers::{Numbers, TaskSet};
use crate::machine::parts::Parts;
use crate::machine::plan::Admission;
use crate::machine::show::caveats;
use scavenge_common::batch::{BatchSpec, Limits};
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::input::InputList;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{OnChange, Placement, Receipt, Submission};
use scavenge_common::protocol::worker::ToWorker;
use std::sync::Arc;

/// A submission by the user. Returns what is left to do to the tasks that were there.
pub fn submit(
    parts: &mut Parts,
    out: &mut Outbox,
    Submission { mut spec, inputs, on_change, placement, .. }: Submission,
) -> Result<(Receipt, Vec<Pass>), Problem> {
    let before = parts.tasks.named(&spec.name).map(|old| old.limits().clone()).unwrap_or_default();
    let (fleet, local) = match &placement {
        Placement::AsBefore => home(&before),
        Placement::Local => (None, true),
        Placement::Anywhere => (None, false),
        Placement::Fleet(name) => (Some(name.clone()), false),
        Placement::Pilots(order) => (Some(parts.fleets.name_for(order)), false),
    };
    (spec.limits.fleet, spec.limits.local) = (fleet.clone(), local);
    let limits = spec.limits.clone();
    let (mut receipt, pass) = add(parts, out, spec, inputs, on_change)?;
    let (id, mut passes) = (pass.batch, vec![pass]);
    passes.extend(resume_family(parts, out, id, &receipt, &before, on_change));
    for name in limits.after.iter().filter(|name| !before.after.contains(name)) {
        if let Some(later) = parts.tasks.named(name).map(|it| it.id()).filter(|other| *other > id) {
            outdate(parts, out, id, later);
        }
    }
    match (on_change, parts.tasks.batch(id)) {
        (OnChange::Refuse, Some(batch)) => receipt.warnings = caveats(parts, batch, &before),
        (OnChange::KeepDone, _) => parts.tasks.amend(id, out, |record| {
            record.eras.accept();
            record.keeps_stale = true;
        }),
        _ => {}
    }
    parts.roster.forget_remarks();
    if limits.terms() != before.terms() {
        amend_attempts(parts, out, id);
    }
    if let (Placement::Pilots(order), Some(name)) = (placement, fleet) {
        parts.fleets.set(name, order);
    }
    Ok((receipt, passes))
}

/// All or nothing: every check comes before the first change. The pass runs known inputs again.
pub(super) fn add(
    parts: &mut Parts,
    out: &mut Outbox,
    spec: BatchSpec,
    inputs: InputList,
    on_change: OnChange,
) -> Result<(Receipt, Pass), Problem> {
    let mut admission = Admission::of(&parts.tasks, &spec, &inputs, on_change)?;
    let new = first_of_each_new(inputs, std::mem::take(&mut admission.numbers), admission.known);
    let mut receipt = Receipt {
        numbers: admission.listed.ranges().collect(),
        added: new.len() as u64,
        fleet: spec.limits.fleet.clone(),
        ..Receipt::default()
    };
    let id = parts.tasks.define(spec, parts.now, out);
    if let Some(batch) = parts.tasks.batch(id) {
        let (done, known) =
            (batch.counts.done, admission.listed.iter().map_while(|it| batch.task(it)));
        if on_change != OnChange::Redo {
            receipt.already_done = known.filter(|task| task.is_done()).count() as u64;
        }
        if admission.has_new_recipe {
            parts.tasks.amend(id, out, |record| record.done_before = done);
        }
    }
    parts.tasks.append(id, new, out);
    relink(parts);
    if receipt.added > 0 {
        outdate_waiters(parts, out, id);
    }
    Ok((receipt, admission.pass(id)))
}

/// New inputs are numbered in the order in which they first come, from `known` on.
fn first_of_each_new(inputs: InputList, numbers: Vec<u32>, known: u32) -> InputList {
    let mut last = known;
    inputs.filtered(numbers.into_iter().map(|number| {
        let is_new = number > last;
        last = last.max(number);
        is_new
    }))
}

/// Where a batch runs: its fleet, and whether on the local worker.
pub(super) fn home(limits: &Limits) -> (Option<Name>, bool) {
    (limits.fleet.clone(), limits.local)
}

/// Running the same work again takes in what it has added: failed tasks are requeued, and batches
/// that ran where it did move with it.
fn resume_family(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    receipt: &Receipt,
    before: &Limits,
    on_change: OnChange,
) -> Vec<Pass> {
    let new_home = parts.tasks.batch(id).map(|batch| home(batch.limits())).unwrap_or_default();
    let mut family = TaskSet::new();
    for heir in parts.lineage.heirs_of(id) {
        parts.tasks.amend(heir, out, |record| {
            record.may_change |= record.is_adopted && on_change != OnChange::Refuse;
            record.keeps_stale |= on_change == OnChange::KeepDone;
            if record.is_adopted && home(&record.spec.limits) == home(before) {
                let limits = &mut Arc::make_mut(&mut record.spec).limits;
                (limits.fleet, limits.local) = new_home.clone();
            }
        });
        family.insert(heir, Numbers::new());
    }
    // Tasks that start over add their own again.
    if on_change != OnChange::Redo {
        let listed = TaskSet::from([(id, Numbers::from_iter(&receipt.numbers))]);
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
