//! `--after-each`: which task comes before which, and what one that is held back waits for.

use crate::machine::tasks::{Batch, State, Tasks};

/// The first task up a pipeline that is not itself held back.
pub enum Blocker<'a> {
    Pending(&'a Batch, u32),
    /// The task has failed, or was cancelled.
    Ended(&'a Batch, u32),
    /// The task is in this batch, and has no task before it, as the step before was removed or
    /// lacks its input.
    Orphan(&'a Batch),
}

/// The task with the same input in the step before.
pub fn previous<'a>(tasks: &'a Tasks, batch: &Batch, number: u32) -> Option<(&'a Batch, u32)> {
    let before = tasks.named(&batch.spec().links.after_each.as_ref()?.batch)?;
    Some((before, before.inputs.find(batch.inputs.get(number)?)?))
}

/// What a task that is held back waits for.
pub fn blocker<'a>(tasks: &'a Tasks, mut batch: &'a Batch, mut number: u32) -> Blocker<'a> {
    loop {
        let Some(before) = previous(tasks, batch, number) else { return Blocker::Orphan(batch) };
        (batch, number) = before;
        match batch.task(number).map(|task| &task.state) {
            Some(State::Failed | State::Cancelled) => return Blocker::Ended(batch, number),
            Some(State::Waiting(_)) if batch.is_held(number) => {}
            _ => return Blocker::Pending(batch, number),
        }
    }
}

/// Whether each of the batch's tasks has ended, or waits for one that has ended badly.
pub fn has_ended(tasks: &Tasks, batch: &Batch) -> bool {
    let is_stranded = |number| matches!(blocker(tasks, batch, number), Blocker::Ended(..));
    batch.counts.unfinished() == 0
        || (batch.counts.running == 0 && batch.is_held_back() && batch.held_back().all(is_stranded))
}
