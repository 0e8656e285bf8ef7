//! Tasks that add tasks.

use super::steer::relink;
use super::submit::{Added, add};
use super::{fleet_size, restart, sweep};
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Pass};
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::resolve_links;
use crate::machine::tasks::{BatchChange, Class, State, Tasks};
use scavenge_common::ids::{Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{
    OnChange, ParentAttempt, Placement, Submission, SubmitSummary,
};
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
    let ((parent, _), attempt) = (parent_of(&parts.tasks, &work)?, work.parent_attempt);
    attempt.inspect(|it| restart::note_submission(parts, out, parent, *it));
    let (_, elder) = parent_of(&parts.tasks, &work)?;
    let Submission { mut spec, on_change, .. } = work;
    inherit_container(&mut spec, elder.batch.spec_of(parent.number));
    let old = parts.tasks.named(&spec.name);
    let of_the_user = old.filter(|old| !old.record.is_from_task);
    spec.options.home = match &work.placement {
        Placement::Fleet(name) => Affinity::on_fleet(name.clone()),
        _ => of_the_user.map_or(&elder.options.home, |old| &old.options().home).clone(),
    };
    let (is_new, asks_for_more) = (old.is_none(), on_change != OnChange::Refuse);
    let may_change = !asks_for_more && old.is_some_and(|old| old.record.may_change);
    let on_change = if may_change { OnChange::KeepDone } else { on_change };
    let Added { mut summary, pass, created, stale: asked_again, .. } =
        add(parts, out, Submission { spec, on_change, ..work })?;
    let id = pass.batch;
    fleet_size::inherit(parts, out, id, parent.batch);
    if is_new || may_change {
        parts.tasks.change_batch(id, BatchChange::Adopt, out);
    }
    let listed = Numbers::from_iter(&summary.numbers);
    // A redo starts the stale tasks over anyway.
    if pass.action != Action::Redo {
        let task = |number| parts.tasks.task(TaskId { batch: id, number });
        let is_stale = |number: &u32| task(*number).is_some_and(|task| task.is_stale);
        let mut stale = asked_again | Numbers::from_iter(listed.iter().filter(is_stale));
        let all = stale.len();
        let redone = sweep::apply(parts, out, id, Action::Redo, &mut stale, all);
        (summary.requeued, summary.set_aside) = (redone.changed, redone.set_aside);
        summary.already_done = summary.already_done.saturating_sub(redone.set_aside.results);
    }
    parts.lineage.add(parent, id, listed, out);
    if let Some(attempt) = attempt {
        parts.lineage.add_own(parent, attempt.number, id, created, out);
    }
    relink(parts);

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
        let task = batch.task(*number)?;
        let is_given_up = |it: ParentAttempt| {
            it.number < task.built_from
                && !task.attempts.accepts(it.number)
                && !batch.spec().is_job_script()
        };
        let is_wanted =
            task.state != State::Cancelled && !work.parent_attempt.is_some_and(is_given_up);
        is_wanted.then_some((batch.id_of(*number), batch.class_of(*number)?))
    };
    let cause = "the task that submits this has been cancelled, removed or started over";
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
