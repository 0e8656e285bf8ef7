//! The one function that says whether a task can start. Placement, spares, races and the demand for
//! pilots all act on its answer, and `show` puts it into words.

use super::dependencies::{self, Unmet};
use super::fallback::belongs_on;
use super::fit::{can_gather, fits, is_served_by};
use super::pipeline::has_ended;
use super::search::{Avoidance, Scope, Search};
use crate::machine::fleets::Fleet;
use crate::machine::format::{Turn, WorkerSeat};
use crate::machine::links::Until;
use crate::machine::parts::Parts;
use crate::machine::seating::Reservation;
use crate::machine::tasks::{Batch, Class, State, Task};
use scavenge_common::ids::{BatchId, Name, WorkerId};
use scavenge_common::time::Timestamp;

/// Why a task cannot start.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Stopped,
    DiskFull,
    Paused,
    /// The task waits for a batch that was removed.
    AwaitsRemoved(Name),
    Awaits(Vec<BatchId>),
    /// A request is changing the batch's tasks, or their old results are being moved away.
    Clearing,
    /// The task with the same input in the `--after-each` batch is not done.
    StepBefore,
    Backoff(Timestamp),
    /// As many of the batch's tasks run as `--max-running` allows.
    Capped,
    /// The workers have no seats for the task, however idle they may become.
    NoWorker,
    /// The task passes these seats up, to make its last attempt away from where it failed, or for a
    /// larger card.
    Elsewhere,
    /// The task passes these seats up for a while, as its image fits only others.
    FittingNode,
    /// The task has lost workers, and the free seats are beside another task that has too.
    Isolated,
    /// The free seats are kept for a more urgent task.
    Reserved,
    /// The free seats are retired, or their workers are leaving, short of time or set aside.
    Unfit,
    /// The free seats are a fallback's and the task does not belong there, or the reverse.
    OtherFleet,
    Busy,
}

/// Where a task might start.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In any seats that are free, beside these reservations of more urgent tasks.
    FreeSeats(&'a [&'a Reservation]),
    /// On a pilot that this fleet has yet to submit.
    NewPilot(&'a Fleet),
    /// As a spare, in the next seat that a task of its batch leaves on this worker.
    SpareOn(WorkerId),
    /// As a second copy, in a free seat of this worker.
    CopyOn(WorkerId),
}

impl Wait {
    /// Whether this wait holds for all of a batch's waiting tasks if it holds for one.
    pub fn is_batch_wide(&self) -> bool {
        use Wait::*;
        matches!(
            self,
            Stopped | DiskFull | Paused | AwaitsRemoved(_) | Awaits(_) | Clearing | Capped
        )
    }
}

/// Returns the seats for the class's task of this `number`, or why it must wait. The list is empty
/// for a spare, and for a pilot that is yet to come.
pub fn can_start(
    search: &Search,
    class: Class,
    number: u32,
    place: Place,
) -> Result<Vec<WorkerSeat>, Wait> {
    let (batch, task) = (class.batch, class.batch.task(number).unwrap_or(Task::fresh()));
    if search.open_batch.get() != Some(batch.id()) {
        check_batch_wide(search.parts, batch)?;
        search.open_batch.set(Some(batch.id()));
    }
    match task.state {
        State::Waiting(_) if batch.is_held(number) => return Err(Wait::StepBefore),
        State::Waiting(Turn::After(time)) => return Err(Wait::Backoff(time)),
        State::Waiting(_) if batch.remaining_starts() == 0 => return Err(Wait::Capped),
        _ => {}
    }
    match place {
        Place::FreeSeats(reserved) => in_free_seats(search, class, task, reserved),
        Place::NewPilot(fleet) => on_a_new_pilot(search, class, task, fleet).map(|()| Vec::new()),
        Place::SpareOn(worker) => as_a_spare(search, class, task, worker).map(|()| Vec::new()),
        Place::CopyOn(id) => {
            let worker = search.parts.roster.get(id).ok_or(Wait::NoWorker)?;
            let taken = Vec::from_iter(worker.seats.values().copied());
            let seat = search.seat_beside(class, task, id, &taken).ok_or(Wait::Busy)?;
            Ok(vec![WorkerSeat(id, seat)])
        }
    }
}

fn in_free_seats(
    search: &Search,
    class: Class,
    task: &Task,
    reserved: &[&Reservation],
) -> Result<Vec<WorkerSeat>, Wait> {
    let free = Scope { reserved, ..Scope::default() };
    let find = |scope| search.all(class, task, scope);
    let preferred = away_from_failures(search, class, task, free);
    if let Some(answer) = preferred.or_else(|| near_its_image(search, class, task, free)) {
        return answer;
    }
    if let Some(seats) = find(free) {
        return Ok(seats);
    }
    // The reason is the first rule without which there would be seats.
    let unreserved = Scope::default();
    let shared = Scope { ignores_isolation: true, ..unreserved };
    let on_any_fleet = Scope { ignores_fallback: true, ..shared };
    Err(if find(unreserved.patient()).is_none() {
        Wait::NoWorker
    } else if find(unreserved).is_some() {
        Wait::Reserved
    } else if find(shared).is_some() {
        Wait::Isolated
    } else if find(on_any_fleet).is_some() {
        Wait::OtherFleet
    } else if find(Scope { ignores_fitness: true, ..on_any_fleet }).is_some() {
        Wait::Unfit
    } else {
        Wait::Busy
    })
}

/// Looks for seats away from where the task has failed. Returns `None` if it may take a seat there
/// too. Earlier retries take any free seat; the last one waits for another place, if there is one.
fn away_from_failures(
    search: &Search,
    class: Class,
    task: &Task,
    free: Scope,
) -> Option<Result<Vec<WorkerSeat>, Wait>> {
    let trouble = Some(task.trouble()).filter(|it| !it.failed_at.is_empty())?;
    let is_last_try = trouble.spent >= class.options.retries.retries;
    [Avoidance::Node, Avoidance::Worker, Avoidance::Device].into_iter().find_map(|avoidance| {
        let away = Scope { avoidance: Some(avoidance), ..free };
        let is_worth_waiting = || is_last_try && search.all(class, task, away.patient()).is_some();
        search
            .all(class, task, away)
            .map(Ok)
            .or_else(|| is_worth_waiting().then_some(Err(Wait::Elsewhere)))
    })
}

/// Looks for a seat that the task's image fits. Returns `None` if it may take any.
fn near_its_image(
    search: &Search,
    class: Class,
    task: &Task,
    free: Scope,
) -> Option<Result<Vec<WorkerSeat>, Wait>> {
    let (kind, until) = task.trouble().image.filter(|_| class.options.saving.saves_processes())?;
    let fitting = Scope { image_kind: Some(kind), ..free };
    let is_worth_waiting = || {
        search.parts.now < until
            && search.all(class, task, free).is_some()
            && search.all(class, task, fitting.patient()).is_some()
    };
    search
        .all(class, task, fitting)
        .map(Ok)
        .or_else(|| is_worth_waiting().then_some(Err(Wait::FittingNode)))
}

/// The part of [`can_start`] on the fleet's new pilots that is the same for all of a class's tasks.
pub(super) fn check_class_wide(search: &Search, class: Class, fleet: &Fleet) -> Result<(), Wait> {
    if !(is_served_by(class, fleet) && can_gather(search.parts, class)) {
        return Err(Wait::NoWorker);
    }
    if search.holds_out_for_a_card(class) { Err(Wait::Elsewhere) } else { Ok(()) }
}

fn on_a_new_pilot(search: &Search, class: Class, task: &Task, fleet: &Fleet) -> Result<(), Wait> {
    check_class_wide(search, class, fleet)?;
    if !fits(class, task, fleet.shape_for(class.options.resources.needs)) {
        return Err(Wait::NoWorker);
    }
    if !belongs_on(search.parts, class, task, fleet) {
        return Err(Wait::OtherFleet);
    }
    away_from_failures(search, class, task, Scope::default()).transpose().map(drop)
}

/// A spare's worker picks its seat, so the task must be likely to fit whichever seat comes free.
fn as_a_spare(search: &Search, class: Class, task: &Task, id: WorkerId) -> Result<(), Wait> {
    let Parts { roster, tasks, health, .. } = search.parts;
    let worker = roster.get(id).filter(|_| search.suits(class, id)).ok_or(Wait::NoWorker)?;
    if health.has_failures(&worker.info.node) {
        return Err(Wait::Unfit);
    }
    // A task that has had trouble may have to keep away from some seats.
    if task.trouble.is_some() {
        return Err(Wait::Elsewhere);
    }
    let needs = class.options.resources.needs;
    let is_no_wider = worker.info.capacity.seats_for(needs) as usize >= worker.seats.len();
    let seated = worker.seats.keys().filter(|it| it.task.batch == class.id.batch);
    let mut theirs = seated.filter_map(|it| Some(tasks.class_of(it.task)?.options.resources.needs));
    let fits_one = theirs.any(|other| other == needs || (is_no_wider && other.gpus == needs.gpus));
    fits_one.then_some(()).ok_or(Wait::Busy)
}

/// What keeps all of a batch's waiting tasks from starting, wherever there are seats.
pub fn batch_wait(parts: &Parts, batch: &Batch) -> Option<Wait> {
    check_batch_wide(parts, batch).err().or(batch.is_held_back().then_some(Wait::StepBefore))
}

/// The part of [`can_start`] that is the same for all of a batch's tasks.
pub fn check_batch_wide(parts: &Parts, batch: &Batch) -> Result<(), Wait> {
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
    if let Some(removed) = batch.spec().links.awaited().find(|name| tasks.named(name).is_none()) {
        return Err(Wait::AwaitsRemoved(removed.clone()));
    }
    let is_pending = |(id, until): &(BatchId, Until)| {
        tasks.batch(*id).is_some_and(|other| match until {
            _ if super::mixed::mixed_step(parts, other).is_some() => true,
            Until::Done => !other.is_done(),
            Until::Ended => !has_ended(tasks, other),
        })
    };
    let awaited = Vec::from_iter(after.awaited_by(batch.id()).filter(is_pending).map(|it| it.0));
    if !awaited.is_empty() {
        return Err(Wait::Awaits(awaited));
    }
    dependencies::check(tasks, batch).map_err(|unmet| match unmet {
        Unmet::Removed(name) => Wait::AwaitsRemoved(name),
        Unmet::Awaited(others) => Wait::Awaits(others),
    })?;
    if parts.chores.is_clearing(batch.name()) || parts.requests.is_sweeping(batch.id()) {
        return Err(Wait::Clearing);
    }
    Ok(())
}
