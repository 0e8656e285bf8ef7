//! Requeueing, redoing and cancelling any number of tasks, a slice at a time.

use super::apply::{add_chore, change};
use super::chains;
use super::pipeline::successors;
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Chore, Pass, RecordKey, Sweep};
use crate::machine::links::Until;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::tasks::{BatchChange, Change};
use scavenge_common::ids::{BatchId, TaskId};
use scavenge_common::protocol::client::Deleted;

/// How many tasks one commit changes.
const SLICE: u64 = 2000;

/// What has been done to some tasks.
#[derive(Default)]
pub struct Swept {
    pub changed: u64,
    pub deleted: Deleted,
}

/// Makes the next slice of changes. The sweep is over when it has no passes left.
pub fn advance(parts: &mut Parts, out: &mut Outbox, sweep: &mut Sweep) {
    let mut room = SLICE;
    while let Some(Pass { batch, action, numbers, is_counted }) = sweep.passes.front_mut() {
        let mut left = Numbers::from_iter(&*numbers);
        let Swept { changed, deleted } = apply(parts, out, *batch, *action, &mut left, room);
        room -= changed;
        sweep.changed += if *is_counted { changed } else { 0 };
        sweep.deleted += deleted;
        if !left.is_empty() {
            return *numbers = left.ranges().collect();
        }
        match action {
            // A quarantine must not bring the batch's failed tasks back.
            Action::Cancel => parts.health.forget_charges(*batch, out),
            Action::Requeue | Action::Redo => forgive(parts, out, *batch),
        }
        sweep.passes.pop_front();
    }
}

/// Applies the action to tasks, and takes them out of `numbers`, until `most` of them have changed.
pub fn apply(
    parts: &mut Parts,
    out: &mut Outbox,
    batch: BatchId,
    action: Action,
    numbers: &mut Numbers,
    most: u64,
) -> Swept {
    let (mut swept, mut published, mut redone) = (Swept::default(), Numbers::new(), Vec::new());
    let Some(spec) = parts.tasks.batch(batch).map(|it| it.record.spec.clone()) else {
        numbers.clear();
        return swept;
    };
    let mut all = std::mem::take(numbers);
    for number in all.clone() {
        if swept.changed == most {
            *numbers = all.split_off(number);
            break;
        }
        let id = TaskId { batch, number };
        let Some(asked) = parts.tasks.class_of(id).map(|it| Change::asked(action, it.options))
        else {
            continue;
        };
        let Some(moved) = change(parts, out, id, asked) else {
            if action != Action::Cancel {
                change(parts, out, id, Change::ForgetTimeNeeded);
            }
            continue;
        };
        swept.changed += 1;
        swept.deleted.checkpoints += u64::from(moved.loses_checkpoint);
        if action == Action::Redo {
            disown_children(parts, out, id);
            redone.push(number);
        }
        let Some(outcome) = moved.withdrawn else { continue };
        swept.deleted.results += 1;
        if outcome.has_result {
            out.delete(RecordKey::result(id));
        }
        if outcome.has_output {
            published.insert(number);
        }
    }
    if !published.is_empty() {
        let numbers = published.ranges().collect();
        add_chore(parts, out, Chore::Clear { batch: spec.name.clone(), numbers });
    }
    if swept.deleted.results > 0 {
        outdate_waiters(parts, out, batch);
    }
    if action != Action::Cancel && swept.changed > 0 {
        outdate_summaries(parts, out, batch);
    }
    for step in parts.after.next_steps(batch) {
        let mut numbers = successors(parts, batch, redone.iter().copied(), step);
        swept.deleted += apply(parts, out, step, Action::Redo, &mut numbers, u64::MAX).deleted;
    }
    swept
}

/// Outdates the batches that ran `--after-any` this batch or a later step of it. Its failed tasks
/// get another try, and those batches lack their results.
fn outdate_summaries(parts: &mut Parts, out: &mut Outbox, id: BatchId) {
    let summaries = parts.after.waiters_of(id).filter(|(_, until)| *until == Until::Ended);
    Vec::from_iter(summaries).into_iter().for_each(|(waiter, _)| outdate(parts, out, waiter, id));
    parts.after.next_steps(id).into_iter().for_each(|step| outdate_summaries(parts, out, step));
}

/// Outdates the batches that wait for this one, which is about to have other results.
pub fn outdate_waiters(parts: &mut Parts, out: &mut Outbox, id: BatchId) {
    for (waiter, _) in parts.after.waiters_of(id).collect::<Vec<_>>() {
        outdate(parts, out, waiter, id);
    }
}

/// Notes that the tasks which `waiter` has started so far have not seen the coming results of
/// `awaited`.
pub fn outdate(parts: &mut Parts, out: &mut Outbox, waiter: BatchId, awaited: BatchId) {
    if parts.tasks.batch(waiter).is_some_and(|it| it.counts.done + it.counts.running > 0)
        && let Some(name) = parts.tasks.batch(awaited).map(|batch| batch.name().clone())
    {
        parts.tasks.change_batch(waiter, BatchChange::NoteNewInputs(name), out);
    }
}

fn disown_children(parts: &mut Parts, out: &mut Outbox, parent: TaskId) {
    for (batch, numbers) in parts.lineage.disown(parent, out) {
        let children = numbers.into_iter().flatten().map(|number| TaskId { batch, number });
        for child in children.filter(|child| *child != parent) {
            change(parts, out, child, Change::MarkStale);
        }
        parts.tasks.change_batch(batch, BatchChange::LoseParent, out);
    }
}

/// The user has asked to go on, so failures so far no longer pause the batch.
fn forgive(parts: &mut Parts, out: &mut Outbox, id: BatchId) {
    parts.tasks.change_batch(id, BatchChange::Forgive, out);
    chains::release(parts, out, id);
    parts.unfit.forget(id);
    parts.health.forget_charges(id, out);
}
