//! Tasks that add tasks.

use super::steer::relink;
use super::submit::add;
use super::sweep::{self, outdate_waiters};
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Pass};
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::resolve_links;
use crate::machine::tasks::{BatchChange, Class, State, Tasks};
use scavenge_common::ids::{Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{OnChange, Placement, Submission, SubmitSummary};
use scavenge_common::spec::{Affinity, BatchSpec};
use scavenge_common::text::harmless;

/// A submission that a task makes. Unless it asks for more, it only adds inputs that are new, so
/// that repeating it after an eviction changes nothing.
pub fn adopt(
    parts: &mut Parts,
    out: &mut Outbox,
    mut work: Submission,
) -> Result<(SubmitSummary, Vec<Pass>), Problem> {
    resolve_links(&parts.tasks, &mut work.spec.links);
    let (parent, elder) = parent_of(&parts.tasks, &work)?;
    let Submission { mut spec, on_change, .. } = work;
    inherit_container(&mut spec, &elder.batch.record.spec);
    let old = parts.tasks.named(&spec.name).map(|old| &old.record);
    spec.options.home = match &work.placement {
        Placement::Fleet(name) => Affinity::on_fleet(name.clone()),
        _ => old.map_or(&elder.options.home, |old| &old.spec.options.home).clone(),
    };
    if let Some(old) = old.filter(|old| old.spec.recipe == spec.recipe) {
        // Parents differ in their variables, and each change would run `--setup` again.
        spec.environment = old.spec.environment.clone();
        spec.process_settings = old.spec.process_settings.clone();
    }
    let (is_new, asks_for_more) = (old.is_none(), on_change != OnChange::Refuse);
    let may_change = !asks_for_more && old.is_some_and(|old| old.may_change);
    let on_change = if may_change { OnChange::KeepDone } else { on_change };
    let (mut summary, pass) = add(parts, out, Submission { spec, on_change, ..work })?;
    let id = pass.batch;
    if is_new || may_change {
        parts.tasks.change_batch(id, BatchChange::Adopt, out);
    }
    let listed = Numbers::from_iter(&summary.numbers);
    // A redo starts the stale tasks over anyway.
    if pass.action != Action::Redo {
        let task = |number| parts.tasks.task(TaskId { batch: id, number });
        let is_stale = |number: &u32| task(*number).is_some_and(|task| task.is_stale);
        let mut stale: Numbers = listed.iter().filter(is_stale).collect();
        let all = stale.len();
        let redone = sweep::apply(parts, out, id, Action::Redo, &mut stale, all);
        (summary.requeued, summary.deleted) = (redone.changed, redone.deleted);
        summary.already_done = summary.already_done.saturating_sub(redone.deleted.results);
    }
    parts.lineage.add(parent, id, listed, out);
    relink(parts);
    // Batches that wait for the parent's batch have only now come to wait for this one.
    if is_new {
        outdate_waiters(parts, out, id);
    }
    Ok((summary, Vec::from_iter(asks_for_more.then_some(pass))))
}

/// Takes a task's submission from the inbox. The task has gone on, and cannot be told of a refusal,
/// so its batch keeps that for the user.
pub(super) fn adopt_from_inbox(parts: &mut Parts, out: &mut Outbox, work: Submission) {
    let Ok((parent, _)) = parent_of(&parts.tasks, &work) else { return };
    // A letter may be read twice, so it may only add tasks.
    let work = Submission { on_change: OnChange::Refuse, ..work };
    let Err(Problem { cause, hint, .. }) = adopt(parts, out, work) else { return };
    let cause = format!("{} could not add its tasks: {cause}", parts.tasks.label(parent));
    out.log(harmless(&cause));
    parts.tasks.change_batch(
        parent.batch,
        BatchChange::NoteRefusal(Problem::tasks(cause, hint)),
        out,
    );
}

/// The task that made the submission, with its class.
pub(super) fn parent_of<'a>(
    tasks: &'a Tasks,
    work: &Submission,
) -> Result<(TaskId, Class<'a>), Problem> {
    let find = |(name, number): &(Name, u32)| {
        let batch = tasks.named(name)?;
        let is_wanted = batch.task(*number)?.state != State::Cancelled;
        is_wanted.then_some((batch.id_of(*number), batch.class_of(*number)?))
    };
    let cause = "the task that submits this has been cancelled or removed";
    work.parent.as_ref().and_then(find).ok_or_else(|| Problem::usage(cause, "nothing was added"))
}

/// A command that is submitted from inside a container has that container's variables, so it runs
/// in the container too.
fn inherit_container(spec: &mut BatchSpec, elder: &BatchSpec) {
    if elder.recipe.container.is_some() && spec.recipe.container.is_none() {
        spec.recipe.container = elder.recipe.container.clone();
        spec.recipe.setup = spec.recipe.setup.take().or(elder.recipe.setup.clone());
        let mut variables = elder.recipe.variables.clone();
        variables.extend(&spec.recipe.variables);
        (spec.recipe.variables, spec.environment) = (variables, elder.environment.clone());
        spec.attachments.binds.extend(elder.attachments.binds.iter().cloned());
    }
}
