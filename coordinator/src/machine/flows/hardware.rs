//! Taking failures and successes to `health`, and its rulings to the tasks.

use super::apply::change;
use crate::machine::effects::Outbox;
use crate::machine::format::PastSeat;
use crate::machine::health::{Refund, failed_only_on};
use crate::machine::parts::Parts;
use crate::machine::plan::{Search, may_run_on};
use crate::machine::tasks::{BatchChange, Change, Class, State};
use scavenge_common::ids::{TaskId, WorkerId};
use scavenge_common::text::harmless;

/// In a batch that has worked, this many unfit pilots in a row show that their nodes are not to
/// blame.
const UNFIT_THAT_PAUSE: u32 = 3;

/// Charges the seat's hardware with a failure that has just been counted against the task.
pub fn charge(parts: &mut Parts, out: &mut Outbox, id: TaskId, seat: PastSeat) {
    change(parts, out, id, Change::NoteFailedSeat(seat.clone()));
    let hosts_pilots = is_pilot(parts, seat.worker);
    parts.health.charge(id, &seat, hosts_pilots, parts.now, out);
    // Tasks that spent all their retries on suspect hardware get one attempt elsewhere. A gang that
    // needs every GPU has nowhere else to go, and would be tried for ever.
    for hardware in seat.hardware() {
        for failed_task in parts.health.failed_tasks_on(&hardware, parts.roster.available()) {
            if let Some((class, task)) =
                parts.tasks.class_of(failed_task).zip(parts.tasks.task(failed_task))
                && task.state == State::Failed
                && !ends_at_a_failure(class)
                && failed_only_on(&task.trouble().failed_at, &hardware)
                && Search::new(parts).has_seats_elsewhere(class, task)
            {
                change(parts, out, failed_task, Change::TryElsewhere);
            }
        }
    }
    if let Some(task) = parts.tasks.task(id).filter(|task| task.state == State::Failed) {
        parts.health.note_final_failure(id, &task.trouble().failed_at, out);
    }
}

pub fn credit(parts: &mut Parts, out: &mut Outbox, id: TaskId, seats: &[PastSeat]) {
    parts.unfit.note_success(id.batch);
    for Refund { task, failures } in parts.health.note_success(id, seats, parts.now, out) {
        if !parts.tasks.class_of(task).is_some_and(ends_at_a_failure) {
            change(parts, out, task, Change::Refund(failures));
        }
    }
}

/// Keeps the batch off a worker that cannot start its container, and pauses it if no other is
/// likely to do better.
pub fn set_aside(parts: &mut Parts, out: &mut Outbox, task: TaskId, worker: WorkerId, cause: &str) {
    let Some(class) = parts.tasks.class_of(task) else { return };
    let (id, batch) = (task.batch, class.batch);
    if parts.unfit.contains(id, worker) {
        return;
    }
    out.log(format!("the container of {} cannot start: {}", batch.name(), harmless(cause)));
    let in_a_row = parts.unfit.add(id, worker, |known| parts.roster.get(known).is_some());
    let mut others = parts.roster.iter().filter(|(other, _)| !parts.unfit.contains(id, *other));
    let may_start_elsewhere = others
        .any(|(_, other)| other.takes_tasks() && may_run_on(&parts.fleets, class, &other.info));
    let awaits_next = is_pilot(parts, worker) && batch.has_worked() && in_a_row < UNFIT_THAT_PAUSE;
    if !(may_start_elsewhere || awaits_next) {
        parts.tasks.change_batch(id, BatchChange::NoteContainerError(cause.to_owned()), out);
    }
}

/// As under Slurm, a job that asked for no retries fails once and for all, whatever was to blame. It
/// may have appended to files and submitted jobs, and others may have started because it failed.
fn ends_at_a_failure(class: Class) -> bool {
    class.batch.spec().is_job_script() && class.options.retries.retries == 0
}

fn is_pilot(parts: &Parts, worker: WorkerId) -> bool {
    parts.roster.get(worker).is_some_and(|worker| worker.info.pilot.is_some())
}
