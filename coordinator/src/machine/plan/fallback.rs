//! Which tasks belong on a fleet's fallback, whose pilots are not preempted and may cost money.

use super::fit::{fits, seats_on};
use crate::machine::fleets::Fleet;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Class, Task};
use scavenge_common::time::seconds;
use scavenge_deploy::types::DelayKind;
use std::time::Duration;

/// After this many evictions in a row that undid all of its work, a task is stranded.
pub const UNSAVED_EVICTIONS: u32 = 3;
const LAST_FEW: u64 = 5;
const LEAST_STALL: Duration = seconds(30);

/// Whether the task belongs on pilots of this fleet.
pub(super) fn belongs_on(parts: &Parts, class: Class, task: &Task, fleet: &Fleet) -> bool {
    let is_stranded = task.trouble().unsaved_evictions >= UNSAVED_EVICTIONS;
    if fleet.is_a_fallback() {
        return is_stranded || is_held_up(parts, class.batch);
    }
    // A stranded task keeps off the primary fleet. It would otherwise take each new pilot there,
    // and never be waiting when the fallback's pilot starts.
    !(is_stranded
        && parts
            .fleets
            .registry()
            .fallback_of(fleet.name())
            .is_some_and(|it| will_serve(parts, it, class, task)))
}

fn will_serve(parts: &Parts, fallback: &Fleet, class: Class, task: &Task) -> bool {
    let mut delays =
        parts.fleets.pilots().of(fallback.name()).filter_map(|(_, pilot)| pilot.delay());
    let seats = seats_on(class, fallback);
    seats.saturating_mul(fallback.record.size) >= class.options.execution.members()
        && fallback.setback.is_none()
        && fits(class, task, fallback.shape_for(class.options.resources.needs))
        && delays.all(|delay| delay.kind == DelayKind::Passing)
}

/// Whether only a few of the batch's tasks are left, and none has finished for half of a task's
/// time.
fn is_held_up(parts: &Parts, batch: &Batch) -> bool {
    let (left, usual) = (batch.counts.unfinished(), batch.pace.duration_within(50));
    let stall = usual.map_or(LEAST_STALL, |usual| (usual / 2).max(LEAST_STALL));
    left <= LAST_FEW.min(batch.counts.done)
        && parts.now.since(batch.pace.last_finish().into_iter().fold(parts.last_asked, Ord::max))
            > stall
}
