//! How many more pilots the waiting tasks could use, and which workers should stay for them.

use super::fallback::belongs_on;
use super::fit::{calls_for, fits, may_run_on};
use super::search::Search;
use super::start::{Wait, can_start, gate, is_last_chance};
use crate::machine::fleets::Fleet;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, State, Task};
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::worker::WorkerInfo;

/// Counts up to the fleet's size, and only tasks that one of its pilots could start now.
pub(super) fn demand(parts: &Parts, fleet: &Fleet) -> u32 {
    let (search, shape, most) = (Search::new(parts), fleet.shape(), fleet.record.size);
    // Tasks on a warned worker are about to come back, and their pilot should be on its way.
    let doomed = parts.roster.workers().filter(|worker| worker.is_warned());
    let doomed: Vec<_> = doomed.flat_map(|worker| worker.seats.keys()).map(|it| it.task).collect();
    let mut pilots = 0.0;
    for batch in parts.tasks.batches().filter(|batch| batch.counts.unfinished() > 0) {
        let seats = shape.capacity.seats_for(batch.limits().needs);
        let is_servable = seats > 0 && calls_for(batch, fleet);
        if !(is_servable && can_gather(parts, batch) && gate(parts, batch).is_ok()) {
            continue;
        }
        let needs_pilot = |task: &Task| {
            let holds_out = || can_start(&search, batch, task, &[]) == Err(Wait::Elsewhere);
            fits(batch, task, shape)
                && belongs_on(parts, batch, task, fleet)
                && !(is_last_chance(batch, task) && holds_out())
        };
        let members = batch.limits().members();
        // A gang's first seats are there, and wait for the rest.
        if let Some((.., first)) = batch.ready().next()
            && members > 1
            && needs_pilot(first)
        {
            pilots -=
                f64::from(search.free_seats(batch, first).min(members - 1)) / f64::from(seats);
        }
        let ready = batch.ready().map(|(.., task)| (task, members));
        let returning = doomed.iter().filter(|id| id.batch == batch.id());
        let returning = returning.filter_map(|id| Some((batch.task(id.number)?, 1)));
        for (task, needed) in ready.chain(returning) {
            if needs_pilot(task) {
                let tasks = if task.state == State::default() { batch.line.fresh() } else { 1 };
                pilots += tasks as f64 * f64::from(needed) / f64::from(seats);
            }
            if pilots >= f64::from(most) {
                return most;
            }
        }
    }
    // Three thirds must not round up to two.
    (pilots - 1e-9).ceil() as u32
}

/// The seats that the batch could have at once, if Slurm granted every pilot.
pub fn most_seats(parts: &Parts, batch: &Batch) -> u64 {
    let fleets =
        parts.fleets.iter().filter(|fleet| calls_for(batch, fleet) && !fleet.is_a_fallback());
    let pilots = fleets.map(|fleet| (fleet.shape().capacity, fleet.record.size));
    let is_counted = |it: &WorkerInfo| it.pilot.is_some() && !batch.limits().local;
    let others = parts
        .roster
        .available()
        .filter(|it| !is_counted(it) && may_run_on(&parts.fleets, batch, it));
    let all = pilots.chain(others.map(|worker| (worker.capacity, 1)));
    all.map(|(each, count)| u64::from(each.seats_for(batch.limits().needs)) * u64::from(count))
        .sum()
}

pub fn can_gather(parts: &Parts, batch: &Batch) -> bool {
    batch.limits().gang.is_none_or(|size| most_seats(parts, batch) >= size.into())
}

/// Whether the worker should stay though idle, as a gang is about to need it.
pub fn expects_gang(parts: &Parts, id: WorkerId) -> bool {
    let Some(worker) = parts.roster.get(id) else { return false };
    parts.tasks.batches().filter(|batch| batch.limits().members() > 1).any(|batch| {
        let is_member = worker.attempts.iter().any(|it| it.task.batch == batch.id());
        (is_member || batch.counts.waiting > 0)
            && gate(parts, batch).is_ok()
            && can_gather(parts, batch)
            && Search::new(parts).suits(batch, id)
    })
}

/// Whether tasks that cannot start now will need pilots later, with no help from the user.
pub fn expects_work(parts: &Parts) -> bool {
    let backs_off = |batch: &Batch| batch.line.has_delayed() && !batch.is_paused();
    parts.space.is_full() || parts.tasks.batches().any(backs_off) || parts.fleets.is_held_back()
}
