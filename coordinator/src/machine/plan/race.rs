//! Second copies of running tasks, on seats that no waiting task can use.
//!
//! Near the end of a batch, a task that is evicted starts from nothing while all else is done. A
//! copy that is already under way shortens that wait. The first success counts, as it always does.

use super::search::{LOSSES_THAT_ISOLATE, Search};
use super::start::{Place, can_start};
use crate::machine::format::{Racer, WorkerSeat};
use crate::machine::parts::Parts;
use crate::machine::roster::Worker;
use crate::machine::tasks::Class;
use scavenge_common::ids::TaskId;

/// A running task that should have a copy, and has none.
pub(super) struct LoneRunner<'a> {
    class: Class<'a>,
    pub id: TaskId,
    racer: Racer,
    node: &'a str,
}

pub(super) fn lone_runners(parts: &Parts) -> Vec<LoneRunner<'_>> {
    let races = |class: &Class| class.options.execution.race && class.attempts_are_independent();
    if !parts.tasks.classes().any(|class| races(&class)) {
        return Vec::new();
    }
    // A warned worker's tasks come back by themselves, and a fallback's are not evicted.
    let is_at_risk = |worker: &&Worker| !worker.is_warned() && !is_on_a_fallback(parts, worker);
    let seated = parts.roster.workers().filter(is_at_risk).flat_map(|worker| {
        worker.seats.keys().map(|attempt| (attempt.task, worker.info.node.as_str()))
    });
    let lone = |(id, node)| {
        let (class, task) = (parts.tasks.class_of(id).filter(races)?, parts.tasks.task(id)?);
        let [racer] = task.racers()[..] else { return None };
        // Copies of a task that fails, or takes its workers down, would do the same without end.
        let is_sound = task.trouble().spent == 0 && task.trouble().losses < LOSSES_THAT_ISOLATE;
        is_sound.then_some(LoneRunner { class, id, racer, node })
    };
    seated.filter_map(lone).collect()
}

/// The next task to copy, and the seat for the copy. `blocked` are the classes that wait for seats,
/// and can hope for them.
pub fn next_copy<'a>(
    parts: &Parts,
    blocked: impl Iterator<Item = Class<'a>>,
) -> Option<(TaskId, WorkerSeat)> {
    let runners = Some(lone_runners(parts)).filter(|all| !all.is_empty())?;
    let blocked = Vec::from_iter(blocked);
    let search = Search::new(parts);
    let is_unwanted = |&(id, worker): &(_, &Worker)| {
        !is_on_a_fallback(parts, worker) && !blocked.iter().any(|class| search.suits(*class, id))
    };
    parts.roster.iter().filter(is_unwanted).find_map(|(id, worker)| {
        // Prefer a task on another node, as a node is usually preempted as a whole. Then prefer the
        // latest start, which has the most time left in which to be evicted.
        let preference = |it: &LoneRunner| (it.node != worker.info.node, it.racer.since);
        let elsewhere = runners.iter().filter(|it| it.racer.seat.0 != id);
        let seats = elsewhere.filter_map(|it| {
            Some((it, can_start(&search, it.class, it.id.number, Place::CopyOn(id)).ok()?.pop()?))
        });
        let (runner, seat) = seats.max_by_key(|(it, _)| preference(it))?;
        Some((runner.id, seat))
    })
}

fn is_on_a_fallback(parts: &Parts, worker: &Worker) -> bool {
    let fleet = worker.info.fleet.as_ref().and_then(|name| parts.fleets.registry().get(name));
    fleet.is_some_and(|it| it.is_a_fallback())
}
