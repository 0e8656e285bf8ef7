//! How many more pilots the waiting tasks could use, and which workers should stay for them.

use super::fallback::belongs_on;
use super::fit::{calls_for, fits, may_run_on, seats_on};
use super::race::lone_runners;
use super::search::Search;
use super::start::{Wait, can_start, gate, is_last_chance};
use crate::machine::fleets::Fleet;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Class, State, Task};
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_deploy::scheduler;

/// For each class, how many pilots its tasks would fill. It counts only those that a pilot of the
/// fleet could start now, and only until they would fill the fleet.
pub(super) fn demand<'a>(parts: &'a Parts, fleet: &Fleet) -> Vec<(Class<'a>, f64)> {
    let (search, mut demand) = (Search::new(parts), Vec::new());
    // Tasks on a warned worker are about to come back, and their pilot should be on its way.
    let doomed = parts.roster.workers().filter(|worker| worker.is_warned());
    let doomed = doomed.flat_map(|worker| worker.seats.keys()).map(|it| it.task);
    let doomed =
        doomed.filter_map(|id| Some((parts.tasks.class_of(id)?.id, parts.tasks.task(id)?)));
    // A fallback may cost money, so it runs no copies.
    let to_be_copied = if fleet.is_a_fallback() { Vec::new() } else { lone_runners(parts) };
    let to_be_copied = to_be_copied.into_iter().map(|it| (it.class.id, it.task));
    let seated = Vec::from_iter(doomed.chain(to_be_copied));
    let is_open = |batch: &&Batch| batch.counts.unfinished() > 0 && gate(parts, batch).is_ok();
    for batch in parts.tasks.batches().filter(is_open) {
        let mut allowance = batch.allowance();
        for class in batch.classes() {
            let seated = seated.iter().filter(|(id, _)| *id == class.id).map(|it| it.1);
            let pilots = pilots_for(&search, class, fleet, seated, &mut allowance);
            demand.extend((pilots > 0.0).then_some((class, pilots)));
        }
    }
    demand
}

/// `seated` are its tasks that have a seat and want another. `allowance` is how many more tasks of its batch may start.
fn pilots_for<'a>(
    search: &Search,
    class: Class,
    fleet: &Fleet,
    seated: impl Iterator<Item = &'a Task>,
    allowance: &mut u64,
) -> f64 {
    let (parts, each, members) = (search.parts, seats_on(class, fleet), class.limits.members());
    if each == 0
        || !calls_for(class, fleet)
        || !can_gather(parts, class)
        || search.holds_out_for_a_card(class)
    {
        return 0.0;
    }
    let needs_pilot = |task: &Task| {
        let holds_out = || can_start(search, class, task, &[]) == Err(Wait::Elsewhere);
        fits(class, task, fleet.shape_for(class.limits.needs))
            && belongs_on(parts, class, task, fleet)
            && !(is_last_chance(class, task) && holds_out())
    };
    let mut seats = seated.filter(|task| needs_pilot(task)).count() as f64;
    for (at, (.., task)) in class.ready().enumerate().filter(|(_, it)| needs_pilot(it.2)) {
        if *allowance == 0 || seats >= f64::from(each) * f64::from(fleet.record.size) {
            break;
        }
        let tasks =
            if task.state == State::default() { class.line.fresh() } else { 1 }.min(*allowance);
        *allowance -= tasks;
        seats += tasks as f64 * f64::from(members);
        // A gang's first seats are there, and wait for the rest.
        if at == 0 && members > 1 {
            seats -= f64::from(search.free_seats(class, task).min(members - 1));
        }
    }
    seats / f64::from(each)
}

/// The seats that the class could have at once, if every pilot were granted.
pub fn most_seats(parts: &Parts, class: Class) -> u64 {
    let fleets =
        parts.fleets.iter().filter(|fleet| calls_for(class, fleet) && !fleet.is_a_fallback());
    let pilots =
        fleets.map(|fleet| u64::from(seats_on(class, fleet)) * u64::from(fleet.record.size));
    let is_counted = |it: &WorkerInfo| it.pilot.is_some() && !class.limits.local;
    let others = parts
        .roster
        .available()
        .filter(|it| !is_counted(it) && may_run_on(&parts.fleets, class, it));
    pilots.chain(others.map(|it| it.capacity.seats_for(class.limits.needs).into())).sum()
}

pub fn can_gather(parts: &Parts, class: Class) -> bool {
    class.limits.gang.is_none_or(|size| most_seats(parts, class) >= size.into())
}

/// Whether the worker should stay though idle, as a gang is about to need it.
pub fn expects_gang(parts: &Parts, id: WorkerId) -> bool {
    let Some(worker) = parts.roster.get(id) else { return false };
    parts.tasks.classes().filter(|class| class.limits.members() > 1).any(|class| {
        let is_member = worker.attempts.iter().any(|it| it.task.batch == class.id.batch);
        let is_due = class.ready().next().is_some() || class.line.has_delayed();
        (is_member || (is_due && class.batch.allowance() > 0))
            && gate(parts, class.batch).is_ok()
            && can_gather(parts, class)
            && Search::new(parts).suits(class, id)
    })
}

/// Whether a pilot that hosts the coordinator must stay: for a notice, or for tasks that cannot start
/// now and will need pilots later, with no help from the user.
pub fn expects_work(parts: &Parts) -> bool {
    let backs_off = |class: Class| class.line.has_delayed() && !class.batch.is_paused();
    parts.space.is_full()
        || parts.tasks.classes().any(backs_off)
        || parts.fleets.is_held_back()
        || parts.chores.is_notifying()
}

/// Whether the worker should stay though idle, as tasks wait that it could run on the GPUs it has yielded.
pub fn awaits_its_gpus(parts: &Parts, id: WorkerId) -> bool {
    let Some(worker) = parts.roster.get(id).filter(|it| !it.yielded.is_empty()) else {
        return false;
    };
    let fleet = worker.info.fleet.as_ref().and_then(|name| parts.fleets.get(name));
    let has_other_hosts = fleet.is_some_and(|Fleet { record, .. }| {
        scheduler::at(&record.spec.site).most_pilots(&record.spec) > Some(record.size)
    });
    // Its place in the fleet is then of more use elsewhere.
    !has_other_hosts
        && parts.tasks.classes().any(|class| {
            class.ready().next().is_some()
                && gate(parts, class.batch).is_ok()
                && may_run_on(&parts.fleets, class, &worker.info)
                && worker.info.capacity.seats_for(class.limits.needs) > 0
        })
}
