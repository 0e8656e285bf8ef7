//! Which workers and pilots are of any use to a class.

use crate::machine::fleets::{Fleet, Fleets};
use crate::machine::parts::Parts;
use crate::machine::tasks::{Class, Task};
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::Name;
use scavenge_common::protocol::worker::WorkerInfo;
use std::time::Duration;

/// Whether the fleet submits pilots for the class.
pub fn calls_for(class: Class, fleet: &Fleet) -> bool {
    !class.options.home.local && may_use_fleet(class, Some(fleet.primary()))
}

/// Whether the fleet submits pilots for the class, and the class's tasks fit on them.
pub fn is_served_by(class: Class, fleet: &Fleet) -> bool {
    calls_for(class, fleet) && seats_on(class, fleet) > 0
}

fn may_use_fleet(class: Class, fleet: Option<&Name>) -> bool {
    class.options.home.fleet.as_ref().is_none_or(|own| Some(own) == fleet)
}

pub fn may_run_on(fleets: &Fleets, class: Class, worker: &WorkerInfo) -> bool {
    let fleet =
        worker.fleet.as_ref().map(|name| fleets.registry().get(name).map_or(name, Fleet::primary));
    // A job script uses all that its pilot has, so no other fleet's would do.
    let is_foreign =
        class.batch.spec().is_job_script() && class.options.home.fleet.as_ref() != fleet;
    !is_foreign && may_use_fleet(class, fleet) && (class.options.home.local || !worker.local)
}

/// How many of the class's tasks run at once on a pilot that the fleet would submit for them.
pub fn seats_on(class: Class, fleet: &Fleet) -> u32 {
    fleet.shape_for(class.options.resources.needs).capacity.seats_for(class.options.resources.needs)
}

/// Whether `task` could run on a pilot of this shape that has just started.
pub fn fits(class: Class, task: &Task, shape: PilotShape) -> bool {
    shape.capacity.seats_for(class.options.resources.needs) > 0
        && shape.lifetime.is_none_or(|lifetime| time_needed(class, task, lifetime) < lifetime)
}

/// The time that a worker with this `lifetime` must have left for `task` to start on it.
pub fn time_needed(class: Class, task: &Task, lifetime: Duration) -> Duration {
    if let Some(checkpoint) = class.options.saving.checkpoint {
        // With less time, the task would be warned before it had done anything.
        return checkpoint.lead(lifetime) * 3 / 2;
    }
    let estimate = class.usual_time();
    // A job script gets all of its `--time`, or else nearly all of a pilot's lifetime.
    let promised = class.promised_time().map(|it| it.min(lifetime * 9 / 10));
    promised.or(estimate).max(task.trouble().needs_time).unwrap_or_default()
}

/// The seats that the class could have at once, if every pilot were granted.
pub fn most_seats(parts: &Parts, class: Class) -> u64 {
    let fleets = parts
        .fleets
        .registry()
        .iter()
        .filter(|fleet| calls_for(class, fleet) && !fleet.is_a_fallback());
    let pilots =
        fleets.map(|fleet| u64::from(seats_on(class, fleet)) * u64::from(fleet.record.size));
    let is_counted = |it: &WorkerInfo| it.pilot.is_some() && !class.options.home.local;
    let others = parts
        .roster
        .available()
        .filter(|it| !is_counted(it) && may_run_on(&parts.fleets, class, it));
    pilots.chain(others.map(|it| it.capacity.seats_for(class.options.resources.needs).into())).sum()
}

pub fn can_gather(parts: &Parts, class: Class) -> bool {
    class.options.execution.gang.is_none_or(|size| most_seats(parts, class) >= size.into())
}
