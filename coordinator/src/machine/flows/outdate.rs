//! Noting that batches which wait for another have not seen its coming results.

use crate::machine::effects::Outbox;
use crate::machine::links::Until;
use crate::machine::parts::Parts;
use crate::machine::tasks::BatchChange;
use scavenge_common::ids::BatchId;

/// Outdates the batches that ran `--after-any` this batch or a later step of it. Its failed tasks
/// get another try, and those batches lack their results.
pub fn outdate_summaries(parts: &mut Parts, out: &mut Outbox, id: BatchId) {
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
