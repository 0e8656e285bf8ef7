//! Which seats to keep for a task that finds none free.

use super::search::Search;
use crate::machine::format::WorkerSeat;
use crate::machine::tasks::{Class, Task};
use scavenge_common::seats::Seat;

pub enum ReservationChoice {
    /// The batch's reservation has just lapsed, or the present workers could never seat the task.
    None,
    AsBefore,
    New(Vec<WorkerSeat>),
}

pub fn claim(search: &Search, class: Class, task: &Task) -> ReservationChoice {
    let (parts, wanted) = (search.parts, class.options.execution.members() as usize);
    let is_there =
        |WorkerSeat(worker, _): &_| search.seat_beside(class, task, *worker, &[]).is_some();
    match parts.seating.reservation(class.id.batch) {
        Some(held) if held.has_lapsed(parts.now) => return ReservationChoice::None,
        Some(held)
            if held.needs == class.options.resources.needs
                && held.seats.len() == wanted
                && held.seats.iter().all(is_there) =>
        {
            return ReservationChoice::AsBefore;
        }
        _ => {}
    }
    // Each seat, with the number of tasks that must end first. The oldest will end soonest.
    let mut offers: Vec<(usize, WorkerSeat)> = Vec::new();
    for (worker, _) in parts.roster.iter() {
        let running = search.seats_by_age(worker);
        let (mut ended, mut own) = (0, Vec::new());
        while ended <= running.len() && own.len() < wanted {
            let staying = running[ended..].iter().map(|(_, seat)| *seat);
            let taken: Vec<Seat> = staying.chain(own.iter().copied()).collect();
            match search.seat_beside(class, task, worker, &taken) {
                Some(seat) => {
                    offers.push((ended, WorkerSeat(worker, seat)));
                    own.push(seat);
                }
                None => ended += 1,
            }
        }
    }
    if offers.len() < wanted {
        return ReservationChoice::None;
    }
    offers.sort_by_key(|(ended, _)| *ended);
    ReservationChoice::New(offers.into_iter().take(wanted).map(|(_, seat)| seat).collect())
}
