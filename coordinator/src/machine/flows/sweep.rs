//! Requeueing, redoing, cancelling and removing any number of tasks, a slice at a time.

use super::apply::change;

use super::{chains, restart};
use crate::machine::effects::Outbox;
use crate::machine::format::{Action, Pass, Restart, Sweep};
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::tasks::{BatchChange, Change};
use scavenge_common::ids::{BatchId, TaskId};
use scavenge_common::protocol::client::SetAside;

/// How many tasks one commit changes.
const SLICE: u64 = 2000;

/// What has been done to some tasks.
#[derive(Default)]
pub struct Swept {
    pub changed: u64,
    /// What a redo has set aside, or the results that a cancellation has brought back.
    pub set_aside: SetAside,
}

/// Makes the next slice of changes. The sweep is over when it has no passes left.
pub fn advance(parts: &mut Parts, out: &mut Outbox, sweep: &mut Sweep) {
    let mut room = SLICE;
    while let Some(Pass { batch, action, numbers, is_counted }) = sweep.passes.front_mut() {
        let mut left = Numbers::from_iter(&*numbers);
        let Swept { changed, set_aside } = apply(parts, out, *batch, *action, &mut left, room);
        room -= changed;
        sweep.changed += if *is_counted { changed } else { 0 };
        sweep.set_aside += set_aside;
        if !left.is_empty() {
            return *numbers = left.ranges().collect();
        }
        match action {
            // A quarantine must not bring the batch's failed tasks back.
            Action::Cancel | Action::Remove => parts.health.forget_charges(*batch, out),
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
    let (mut swept, mut redone, mut all) =
        (Swept::default(), Numbers::new(), std::mem::take(numbers));
    for number in all.clone() {
        if swept.changed == most {
            *numbers = all.split_off(number);
            break;
        }
        let id = TaskId { batch, number };
        let Some((class, task)) = parts.tasks.class_of(id).zip(parts.tasks.task(id)) else { break };
        let asked = Change::asked(action, class.options);
        if action == Action::Cancel && task.set_aside_for() == Some(Restart::Asked) {
            restart::bring_back(parts, out, id);
            swept.set_aside.results += 1;
        } else if !task.admits(&asked) {
            if action != Action::Cancel {
                change(parts, out, id, Change::ForgetTimeNeeded);
            }
            continue;
        } else if matches!(action, Action::Redo | Action::Remove) {
            redone.insert(number);
        } else {
            change(parts, out, id, asked);
        }
        swept.changed += 1;
    }
    let cause = if action == Action::Remove { Restart::Removed } else { Restart::Asked };
    swept.set_aside += restart::start_over(parts, out, batch, redone, cause);
    // The files that `--setup` reads may be the reason for a redo.
    if action == Action::Redo
        && swept.changed > 0
        && parts.tasks.batch(batch).is_some_and(|it| it.latest().recipe.setup.is_some())
    {
        parts.tasks.change_batch(batch, BatchChange::Revise, out);
    }
    swept
}

/// The user has asked to go on, so failures so far no longer pause the batch.
fn forgive(parts: &mut Parts, out: &mut Outbox, id: BatchId) {
    parts.tasks.change_batch(id, BatchChange::Forgive, out);
    chains::release(parts, out, id);
    parts.unfit.forget(id);
    parts.health.forget_charges(id, out);
}
