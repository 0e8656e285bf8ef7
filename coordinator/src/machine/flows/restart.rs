//! Starting tasks over, with all that was made from them, and taking that back.
//!
//! A task's dependents are its later steps, and the tasks that it has added. Chains of those can be
//! long, so nothing here recurses.

use super::apply::{add_chore, change};

use super::pipeline::successors;
use crate::machine::effects::Outbox;
use crate::machine::format::{Chore, Restart};
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::tasks::{BatchChange, Change, Task};
use scavenge_common::ids::{BatchId, TaskId};
use scavenge_common::protocol::client::{ParentAttempt, SetAside};

/// Tasks of one batch that are to start over.
type Pending = (BatchId, Numbers, Restart);

pub fn start_over(
    parts: &mut Parts,
    out: &mut Outbox,
    batch: BatchId,
    numbers: Numbers,
    cause: Restart,
) -> SetAside {
    start_all_over(parts, out, vec![(batch, numbers, cause)])
}

fn start_all_over(parts: &mut Parts, out: &mut Outbox, mut pending: Vec<Pending>) -> SetAside {
    let mut set_aside = SetAside::default();
    while let Some((batch, numbers, cause)) = pending.pop() {
        let Some(name) = parts.tasks.batch(batch).map(|it| it.name().clone()) else { continue };
        let (mut restarted, mut published, mut attempts) = (Vec::new(), Numbers::new(), Vec::new());

        for id in numbers.iter().map(|number| TaskId { batch, number }) {
            let Some(moved) = change(parts, out, id, Change::StartOver(cause)) else { continue };
            restarted.push(id.number);
            set_aside.checkpoints += u64::from(moved.loses_checkpoint);
            set_aside.results += u64::from(moved.withdrawn.is_some());
            if moved.withdrawn.is_some_and(|it| it.has_output) {
                published.insert(id.number);
                attempts.extend(parts.tasks.task(id).map(|task| task.accepted));
            }
            let of_children =
                if cause == Restart::ParentRestarted { cause } else { Restart::ParentRedone };
            pending.extend(disown(parts, out, id, of_children));
        }
        if !published.is_empty() {
            add_chore(
                parts,
                out,
                Chore::SetAside { batch: name, numbers: published.ranges().collect(), attempts },
            );
        }

        if !restarted.is_empty() {
            let cause = if cause == Restart::Asked { Restart::PreviousGone } else { cause };
            let of_step =
                |step| (step, successors(parts, batch, restarted.iter().copied(), step), cause);
            pending.extend(parts.after.next_steps(batch).into_iter().map(of_step));
        }
    }
    set_aside
}

/// Takes from a task the children that it will add again, and returns those that are its alone.
/// After a redo, the others are computed again if it lists them.
fn disown(parts: &mut Parts, out: &mut Outbox, parent: TaskId, cause: Restart) -> Vec<Pending> {
    let listed = parts.lineage.disown(parent, out);
    let own = parts.lineage.only_of(parent);
    for (batch, numbers) in listed.into_iter().filter(|_| cause == Restart::ParentRedone) {
        let shared = Numbers::from_iter(numbers) - own.get(&batch).cloned().unwrap_or_default();
        for child in shared.iter().map(|number| TaskId { batch, number }).filter(|it| *it != parent)
        {
            change(parts, out, child, Change::MarkStale);
        }
        parts.tasks.change_batch(batch, BatchChange::LoseParent, out);
    }
    own.into_iter().map(|(batch, numbers)| (batch, numbers, cause)).collect()
}

/// Abandons what earlier attempts have added, if the task's latest attempt is known to have started
/// from nothing. A job script saves where we cannot see, and keeps its children.
pub fn note_start(parts: &mut Parts, out: &mut Outbox, id: TaskId) {
    let Some((batch, task)) = parts.tasks.batch(id.batch).zip(parts.tasks.task(id)) else { return };
    let (attempt, added_by) = (task.built_from, parts.lineage.last_attempt_of(id));
    if attempt == task.attempts.latest()
        && added_by.is_some_and(|it| it < attempt)
        && !batch.spec().is_job_script()
    {
        change(parts, out, id, Change::CloseBefore(attempt));
        let children = disown(parts, out, id, Restart::ParentRestarted);
        start_all_over(parts, out, children);
    }
}

/// Takes in that this attempt could have gone on from a save, and found none.
pub fn note_no_save(parts: &mut Parts, out: &mut Outbox, id: TaskId, attempt: u32) {
    if change(parts, out, id, Change::NoteFreshStart(attempt)).is_some() {
        note_start(parts, out, id);
    }
}

/// Readies a task for the children that this attempt is about to list. Those of an attempt before
/// it may have come late, and that attempt's success would not be theirs.
pub fn note_submission(parts: &mut Parts, out: &mut Outbox, id: TaskId, attempt: ParentAttempt) {
    if attempt.found_no_save {
        note_no_save(parts, out, id, attempt.number);
    }
    let is_fresh = |it: &Task| {
        it.built_from == attempt.number && it.attempts.accepts(attempt.number.saturating_sub(1))
    };
    if attempt.number > 1 && parts.tasks.task(id).is_some_and(is_fresh) {
        change(parts, out, id, Change::CloseBefore(attempt.number));
        note_start(parts, out, id);
    }
}

/// Takes in a task's new result, from which no earlier result of a dependent was made.
pub fn note_result(parts: &mut Parts, out: &mut Outbox, id: TaskId) {
    for later in later_steps(parts, id) {
        change(parts, out, later, Change::ForgetEarlier);
    }
    parts.lineage.forget_unlisted(id, out);
}

/// Lets an abandoned task run after all, with its later steps. Staged files are part of an input,
/// so a task that has some takes its result back, unless its parent was redone on purpose.
pub fn revive(parts: &mut Parts, out: &mut Outbox, id: TaskId) {
    let input = parts.tasks.batch(id.batch).and_then(|it| it.inputs.get(id.number));
    let cause = parts.tasks.task(id).and_then(Task::set_aside_for);
    if cause == Some(Restart::ParentRestarted)
        && input.is_some_and(|it| it.staged().next().is_some())
    {
        return bring_back(parts, out, id);
    }
    let mut pending = vec![id];
    while let Some(id) = pending.pop() {
        if change(parts, out, id, Change::Revive).is_some() {
            pending.extend(later_steps(parts, id));
        }
    }
}

/// Gives a task the result that was set aside. Its dependents follow once that is in place.
pub fn bring_back(parts: &mut Parts, out: &mut Outbox, id: TaskId) {
    bring_all_back(parts, out, vec![id]);
}

pub fn bring_back_dependents(parts: &mut Parts, out: &mut Outbox, id: TaskId) {
    let dependents = reclaim_dependents(parts, out, id);
    bring_all_back(parts, out, dependents);
}

fn bring_all_back(parts: &mut Parts, out: &mut Outbox, mut pending: Vec<TaskId>) {
    while let Some(id) = pending.pop() {
        let has_a_result = change(parts, out, id, Change::ComeBack).is_some();
        if !has_a_result && change(parts, out, id, Change::Revive).is_some() {
            for later in later_steps(parts, id) {
                change(parts, out, later, Change::ForgetEarlier);
                pending.push(later);
            }
        } else if has_a_result && parts.tasks.task(id).is_some_and(Task::is_done) {
            pending.extend(reclaim_dependents(parts, out, id));
        }
    }
}

/// The dependents that started over with a task whose result is back. Children that its cancelled
/// redo has listed are marked as not being of that result.
fn reclaim_dependents(parts: &mut Parts, out: &mut Outbox, id: TaskId) -> Vec<TaskId> {
    let mut dependents = later_steps(parts, id);
    dependents.retain(|it| {
        parts
            .tasks
            .task(*it)
            .is_some_and(|it| it.set_aside_for() != Some(Restart::Asked) && !it.is_removed)
    });
    for (batch, numbers) in parts.lineage.only_of(id) {
        for child in numbers.iter().map(|number| TaskId { batch, number }) {
            match parts.tasks.task(child).is_some_and(|it| it.is_abandoned && !it.is_removed) {
                true => dependents.push(child),
                false => _ = change(parts, out, child, Change::MarkStale),
            }
        }
        parts.lineage.add(id, batch, numbers, out);
    }
    dependents
}

/// The tasks of the next steps that have this task's input.
fn later_steps(parts: &Parts, id: TaskId) -> Vec<TaskId> {
    let of_step = |batch| {
        successors(parts, id.batch, [id.number], batch)
            .into_iter()
            .map(move |number| TaskId { batch, number })
    };
    parts.after.next_steps(id.batch).into_iter().flat_map(of_step).collect()
}
