//! The one function that says whether a task can start. Placement and demand act on its answer, and
//! `show` puts it into words.

use super::pipeline::has_ended;
use super::search::{Distance, Scope, Search};
use crate::machine::format::{Turn, WorkerSeat};
use crate::machine::links::Until;
use crate::machine::parts::Parts;
use crate::machine::seating::Reservation;
use crate::machine::tasks::{Batch, Class, State, Task};
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::time::Timestamp;

/// Why a task cannot start.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Stopped,
    DiskFull,
    Paused,
    /// It waits for a batch that was removed.
    AwaitsRemoved(Name),
    Awaits(Vec<BatchId>),
    /// A request is changing its batch's tasks, or their old results are being deleted.
    Clearing,
    Backoff(Timestamp),
    /// As many of its batch run as `--max-running` allows.
    Capped,
    /// The workers have no seats for it, however idle they may become.
    NoWorker,
    /// It passes up any free seats, to make its last attempt away from where it failed.
    Elsewhere,
    /// The free seats are beside another task that has lost workers, as it has.
    Isolated,
    /// The free seats are kept for a more urgent task.
    Reserved,
    /// The free seats are retired, or their workers are leaving, short of time or set aside.
    Unfit,
    /// The free seats are a fallback's and it does not belong there, or the reverse.
    OtherFleet,
    Busy,
}

/// For a task that does not wait for the step before it. `reserved` are the reservations of more
/// urgent tasks.
pub fn can_start(
    search: &Search,
    class: Class,
    task: &Task,
    reserved: &[&Reservation],
) -> Result<Vec<WorkerSeat>, Wait> {
    gate(search.parts, class.batch)?;
    if let State::Waiting(Turn::After(time)) = task.state {
        return Err(Wait::Backoff(time));
    }
    if class.batch.allowance() == 0 {
        return Err(Wait::Capped);
    }
    let free = Scope { reserved, ..Scope::default() };
    let find = |scope| search.all(class, task, scope);
    if !task.trouble().failed_at.is_empty() {
        for distance in [Distance::Node, Distance::Worker, Distance::Device] {
            let away = Scope { distance: Some(distance), ..free };
            if let Some(seats) = find(away) {
                return Ok(seats);
            }
            if is_last_chance(class, task) && find(away.patient()).is_some() {
                return Err(Wait::Elsewhere);
            }
        }
    }
    if let Some(seats) = find(free) {
        return Ok(seats);
    }
    // The reason is the first rule without which there would be seats.
    let unreserved = Scope::default();
    let in_company = Scope { ignores_isolation: true, ..unreserved };
    let on_any_fleet = Scope { ignores_fallback: true, ..in_company };
    Err(if find(unreserved.patient()).is_none() {
        Wait::NoWorker
    } else if find(unreserved).is_some() {
        Wait::Reserved
    } else if find(in_company).is_some() {
        Wait::Isolated
    } else if find(on_any_fleet).is_some() {
        Wait::OtherFleet
    } else if find(Scope { ignores_fitness: true, ..on_any_fleet }).is_some() {
        Wait::Unfit
    } else {
        Wait::Busy
    })
}

/// The part of [`can_start`] that is the same for all of a batch's tasks.
pub fn gate(parts: &Parts, batch: &Batch) -> Result<(), Wait> {
    let Parts { tasks, after, .. } = parts;
    if parts.is_stopped {
        return Err(Wait::Stopped);
    }
    if parts.space.is_full() {
        return Err(Wait::DiskFull);
    }
    if batch.is_paused() {
        return Err(Wait::Paused);
    }
    if let Some(removed) = batch.limits().awaited().find(|name| tasks.named(name).is_none()) {
        return Err(Wait::AwaitsRemoved(removed.clone()));
    }
    let is_pending = |(id, until): &(BatchId, Until)| {
        tasks.batch(*id).is_some_and(|other| match until {
            Until::Done => !other.is_done(),
            Until::Ended => !has_ended(tasks, other),
        })
    };
    let awaited = Vec::from_iter(after.awaited_by(batch.id()).filter(is_pending).map(|it| it.0));
    if !awaited.is_empty() {
        return Err(Wait::Awaits(awaited));
    }
    if parts.chores.is_clearing(batch.name()) || parts.requests.is_sweeping(batch.id()) {
        return Err(Wait::Clearing);
    }
    Ok(())
}

/// Earlier retries take any free seat; the last one waits for another place, if there is one.
pub(super) fn is_last_chance(class: Class, task: &Task) -> bool {
    !task.trouble().failed_at.is_empty() && task.trouble().spent >= class.limits.retries
}
