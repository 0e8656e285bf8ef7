//! Which workers and pilots are of any use to a batch.

use crate::machine::fleets::{Fleet, Fleets};
use crate::machine::tasks::{Batch, Task};
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::Name;
use scavenge_common::protocol::worker::WorkerInfo;
use std::time::Duration;

/// Whether the fleet submits pilots for the batch.
pub fn calls_for(batch: &Batch, fleet: &Fleet) -> bool {
    !batch.limits().local && may_use_fleet(batch, Some(fleet.principal()))
}

fn may_use_fleet(batch: &Batch, fleet: Option<&Name>) -> bool {
    batch.limits().fleet.as_ref().is_none_or(|own| Some(own) == fleet)
}

pub fn may_run_on(fleets: &Fleets, batch: &Batch, worker: &WorkerInfo) -> bool {
    let fleet = worker.fleet.as_ref().map(|name| fleets.get(name).map_or(name, Fleet::principal));
    may_use_fleet(batch, fleet)
        && (batch.limits().local || !worker.local)
        && worker.edition >= batch.record.spec.edition()
}

/// Whether `task` could run on a pilot of this shape that has just started.
pub fn fits(batch: &Batch, task: &Task, shape: PilotShape) -> bool {
    shape.capacity.seats_for(batch.limits().needs) > 0
        && shape.lifetime.is_none_or(|lifetime| time_needed(batch, task, lifetime) < lifetime)
}

/// The time that a worker with this `lifetime` must have left for `task` to start on it.
pub fn time_needed(batch: &Batch, task: &Task, lifetime: Duration) -> Duration {
    if let Some(checkpoint) = batch.limits().checkpoint {
        // Any less, and it would be warned before it had done anything.
        return checkpoint.lead(lifetime) * 3 / 2;
    }
    let estimate = batch.limits().estimate.or_else(|| batch.pace.duration_within(80));
    estimate.max(task.trouble().needs_time).unwrap_or_default()
}
