//! `--after-each`: which task comes before which, and what one that is held back waits for.

use crate::machine::tasks::{Batch, Culprits, State, Tasks};
use scavenge_common::ids::BatchId;

/// The first task up a pipeline that is not itself held back.
pub enum Blocker<'a> {
    Pending(&'a Batch, u32),
    /// The task has failed, or was cancelled.
    Ended(&'a Batch, u32),
    /// The task is in this batch, and has no task before it, as the step before was removed or
    /// lacks its input.
    Orphan(&'a Batch),
}

impl Blocker<'_> {
    pub fn culprit(&self) -> Option<(BatchId, bool)> {
        match self {
            Self::Pending(..) => None,
            Self::Ended(batch, _) => Some((batch.id(), false)),
            Self::Orphan(batch) => Some((batch.id(), true)),
        }
    }
}

pub fn step_before<'a>(tasks: &'a Tasks, batch: &Batch) -> Option<&'a Batch> {
    tasks.named(&batch.spec().links.after_each.as_ref()?.batch)
}

/// The batch, and then each step before it, nearest first.
pub fn steps_back_from<'a>(tasks: &'a Tasks, batch: &'a Batch) -> impl Iterator<Item = &'a Batch> {
    std::iter::successors(Some(batch), |it| step_before(tasks, it))
}

/// The task with the same input in the step before.
pub fn previous<'a>(tasks: &'a Tasks, batch: &Batch, number: u32) -> Option<(&'a Batch, u32)> {
    let before = step_before(tasks, batch)?;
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

/// What the batch's held-back tasks wait for in vain. The error is a batch whose pending task one of
/// them waits for.
pub fn culprits<'a>(tasks: &'a Tasks, batch: &'a Batch) -> Result<Culprits, &'a Batch> {
    let changes = || Vec::from_iter(steps_back_from(tasks, batch).map(|it| (it.id(), it.changes)));
    let (mut known, mut culprits) = (batch.stranded.borrow_mut(), Culprits::new());
    if let Some((_, culprits)) = known.found.as_ref().filter(|it| it.0 == changes()) {
        return Ok(culprits.clone());
    }
    for number in batch.held_back_from(known.hopeful) {
        match blocker(tasks, batch, number) {
            Blocker::Pending(other, _) => {
                (known.hopeful, known.found) = (number, None);
                return Err(other);
            }
            other => culprits.extend(other.culprit()),
        }
    }
    known.found = Some((changes(), culprits.clone()));
    Ok(culprits)
}

/// Whether each of the batch's tasks has ended, or waits for one that has ended badly.
pub fn has_ended(tasks: &Tasks, batch: &Batch) -> bool {
    let are_stranded =
        || culprits(tasks, batch).is_ok_and(|all| all.iter().all(|(_, is_orphan)| !is_orphan));
    batch.counts.unfinished() == 0
        || (batch.counts.running == 0 && batch.is_held_back() && are_stranded())
}
