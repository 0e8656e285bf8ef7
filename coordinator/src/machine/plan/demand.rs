//! How many more pilots the waiting tasks could use, and which workers should stay for them.

use super::fit::{can_gather, may_run_on, seats_on};
use super::race::lone_runners;
use super::search::Search;
use super::start::{Place, can_start, check_batch_wide, check_class_wide};
use crate::machine::fleets::Fleet;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Class, State};
use scavenge_common::ids::WorkerId;
use scavenge_deploy::scheduler;

/// For each class, how many pilots its tasks would fill. It counts only those that a pilot of the
/// fleet could start now, and only until they would fill the fleet.
pub(super) fn demand<'a>(parts: &'a Parts, fleet: &Fleet) -> Vec<(Class<'a>, f64)> {
    let (search, mut demand) = (Search::new(parts), Vec::new());
    // Tasks on a warned worker are about to come back, and their pilot should be on its way.
    let doomed = parts.roster.workers().filter(|worker| worker.is_warned());
    let doomed = doomed.flat_map(|worker| worker.seats.keys()).map(|it| it.task);
    // A fallback may cost money, so it runs no copies.
    let to_be_copied = if fleet.is_a_fallback() { Vec::new() } else { lone_runners(parts) };
    let seated = doomed.chain(to_be_copied.into_iter().map(|it| it.id));
    let seated =
        Vec::from_iter(seated.filter_map(|id| Some((parts.tasks.class_of(id)?.id, id.number))));
    for batch in parts.tasks.batches().filter(|batch| batch.counts.unfinished() > 0) {
        let mut remaining_starts = batch.remaining_starts();
        for class in batch.classes().filter(|it| check_class_wide(&search, *it, fleet).is_ok()) {
            let seated = seated.iter().filter(|(id, _)| *id == class.id).map(|it| it.1);
            let pilots = pilots_for(&search, class, fleet, seated, &mut remaining_starts);
            demand.extend((pilots > 0.0).then_some((class, pilots)));
        }
    }
    demand
}

/// How many pilots the class would fill. `seated` are its tasks that have a seat and want another.
/// `remaining_starts` is how many more tasks of its batch may start.
fn pilots_for(
    search: &Search,
    class: Class,
    fleet: &Fleet,
    seated: impl Iterator<Item = u32>,
    remaining_starts: &mut u64,
) -> f64 {
    let (each, members) = (seats_on(class, fleet), class.options.execution.members());
    let on_a_pilot = |number| can_start(search, class, number, Place::NewPilot(fleet));
    let mut seats = seated.filter(|number| on_a_pilot(*number).is_ok()).count() as f64;
    for (at, (_, number, task)) in class.ready().enumerate() {
        if *remaining_starts == 0 || seats >= f64::from(each) * f64::from(fleet.record.size) {
            break;
        }
        match on_a_pilot(number) {
            Ok(_) => {}
            Err(wait) if wait.is_batch_wide() => break,
            Err(_) => continue,
        }
        let tasks = if task.state == State::default() { class.line.fresh() } else { 1 }
            .min(*remaining_starts);
        *remaining_starts -= tasks;
        seats += tasks as f64 * f64::from(members);
        // A gang's first seats are there, and wait for the rest.
        if at == 0 && members > 1 {
            seats -= f64::from(search.free_seats(class, task).min(members - 1));
        }
    }
    seats / f64::from(each)
}

/// Whether the worker should stay though idle, as a gang is about to need it.
pub fn expects_gang(parts: &Parts, id: WorkerId) -> bool {
    let Some(worker) = parts.roster.get(id) else { return false };
    parts.tasks.classes().filter(|class| class.options.execution.members() > 1).any(|class| {
        let is_member = worker.attempts.iter().any(|it| it.task.batch == class.id.batch);
        let is_due = class.ready().next().is_some() || class.line.has_delayed();
        (is_member || (is_due && class.batch.remaining_starts() > 0))
            && check_batch_wide(parts, class.batch).is_ok()
            && can_gather(parts, class)
            && Search::new(parts).suits(class, id)
    })
}

/// Whether a pilot that hosts the coordinator must stay: for a notice, or for tasks that cannot
/// start now and will need pilots later, with no help from the user.
pub fn expects_work(parts: &Parts) -> bool {
    let backs_off = |class: Class| class.line.has_delayed() && !class.batch.is_paused();
    parts.space.is_full()
        || parts.tasks.classes().any(backs_off)
        || parts.fleets.registry().is_held_back()
        || parts.chores.is_notifying()
}

/// Whether the worker should stay though idle, as tasks wait that it could run on the GPUs it has
/// yielded.
pub fn awaits_its_gpus(parts: &Parts, id: WorkerId) -> bool {
    let Some(worker) = parts.roster.get(id).filter(|it| !it.yielded.is_empty()) else {
        return false;
    };
    let fleet = worker.info.fleet.as_ref().and_then(|name| parts.fleets.registry().get(name));
    let has_other_hosts = fleet.is_some_and(|Fleet { record, .. }| {
        scheduler::at(&record.spec.site).most_pilots(&record.spec) > Some(record.size)
    });
    // If the fleet has other hosts, this worker's place in it is of more use on one of those.
    !has_other_hosts
        && parts.tasks.classes().any(|class| {
            class.ready().next().is_some()
                && check_batch_wide(parts, class.batch).is_ok()
                && may_run_on(&parts.fleets, class, &worker.info)
                && worker.info.capacity.seats_for(class.options.resources.needs) > 0
        })
}
