//! Storing receipts, and failing tasks that have overwritten each other's outputs.

use super::apply::change;
use super::restart;
use crate::machine::effects::Outbox;
use crate::machine::format::{Provenance, Record, Restart};
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::tasks::{BatchChange, Change, only_outputs};
use scavenge_common::ids::TaskId;
use scavenge_common::protocol::receipts::{Amendment, DoneTask};
use scavenge_common::protocol::worker::Report;
use scavenge_common::verdict::{Failure, Verdict};

/// Returns how many receipts were replaced.
pub fn amend(
    parts: &mut Parts,
    out: &mut Outbox,
    Amendment { batch, tasks, sets }: Amendment,
) -> u64 {
    sets.iter().for_each(|set| parts.tasks.add_set(batch, set, out));
    let mut count = 0;
    for DoneTask { number, attempt, sets, own, .. } in tasks {
        let id = TaskId { batch, number };
        let old = parts
            .tasks
            .task(id)
            .and_then(|it| it.provenance.as_deref().cloned())
            .unwrap_or_default();
        let provenance = Provenance { sets, has_own: own.is_some(), ..old };
        if change(parts, out, id, Change::Amend { attempt, provenance }).is_some() {
            own.into_iter().for_each(|items| out.put(Record::Receipt(id, items)));
            count += 1;
        }
    }
    count
}

/// Turns a success into a failure if another task has the same paths as its only outputs. That task
/// fails too, as nothing says whose writes are there now.
pub fn check_outputs(parts: &mut Parts, out: &mut Outbox, report: &mut Report) {
    let id = report.attempt.task;
    let Some(outputs @ (paths, example)) = &only_outputs(report).cloned() else { return };
    let Some(batch) = parts.tasks.batch(id.batch).filter(|it| !it.spec().is_job_script()) else {
        return;
    };
    let other = batch.sources.result_with(*paths).filter(|it| *it != id.number);
    let is_known = batch.record.overwritten.as_ref().is_some_and(|it| it.0 == *paths);
    if !(other.is_some() || is_known)
        || !batch.task(id.number).is_some_and(|it| it.accepts(report.attempt.number))
    {
        return;
    }
    let failure = Failure::Overwritten(example.to_string());
    if let Some(number) = other {
        restart::start_over(parts, out, id.batch, Numbers::from_iter([number]), Restart::Asked);
        change(parts, out, TaskId { number, ..id }, Change::Fail(failure.to_string()));
    }
    parts.tasks.change_batch(id.batch, BatchChange::NoteOverwritten(outputs.clone()), out);
    report.verdict = Verdict::Failed(failure);
}
