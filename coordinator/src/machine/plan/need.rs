//! All that the pool's work asks of a fleet.

use super::demand::demand;
use super::fit::{is_served_by, seats_on};
use super::start::{Wait, batch_wait, check_batch_wide};
use crate::machine::fleets::{Fleet, Need};
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Class};
use scavenge_common::time::seconds;
use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

/// With less time, a task that saves would spend much of its pilot on loading and saving.
const SHORTEST_FOR_CHECKPOINTS: Duration = seconds(600);
const SHORT_TASK: Duration = seconds(60);

pub fn need(parts: &Parts, fleet: &Fleet) -> Need {
    let classes = Vec::from_iter(parts.tasks.classes().filter(|it| is_served_by(*it, fleet)));
    let mut batches = Vec::from_iter(classes.iter().map(|class| class.batch));
    batches.dedup_by_key(|batch| batch.id());
    let demand = demand(parts, fleet);
    let sizes = sizes(fleet, &demand);
    // With nothing to start, the next pilot would take over what runs now.
    let next = if sizes.is_empty() {
        classes.clone()
    } else {
        demand.iter().map(|(class, _)| *class).collect()
    };
    let is_at_work = parts.roster.workers().any(|worker| {
        let is_own =
            worker.info.pilot.is_some() && worker.info.fleet.as_ref() == Some(fleet.name());
        is_own && !worker.attempts.is_empty() && !worker.is_warned()
    });
    let open = BTreeSet::from_iter(
        batches.iter().filter(|it| check_batch_wide(parts, it).is_ok()).map(|it| it.id()),
    );
    let open = classes.iter().filter(|class| open.contains(&class.id.batch));
    let shortest: Option<Vec<_>> = open.map(|class| shortest_useful(*class)).collect();
    let is_short =
        |batch: &&Batch| batch.pace.duration_within(50).is_some_and(|it| it < SHORT_TASK);
    let pilots_for_one =
        |class: &Class| class.options.execution.members().div_ceil(seats_on(*class, fleet));
    Need {
        small_size: small_size(fleet, &next),
        least_memory: next
            .iter()
            .map(|it| it.options.resources.needs.least_memory())
            .min()
            .unwrap_or(0),
        at_once: classes.iter().map(pilots_for_one).max().unwrap_or(0),
        shortest: shortest.and_then(|all| all.into_iter().max()),
        is_at_work,
        is_relied_on: !sizes.is_empty() || any_goes_on(parts, &batches),
        sizes,
        has_short_tasks: batches.iter().any(is_short),
    }
}

/// The memory to order for each wanted pilot, the largest first.
fn sizes(fleet: &Fleet, demand: &[(Class, f64)]) -> Vec<Option<u32>> {
    let sized = demand
        .iter()
        .map(|(class, pilots)| (fleet.memory_for(class.options.resources.needs), *pilots));
    let mut demand = Vec::from_iter(sized);
    demand.sort_by_key(|(size, _)| Reverse(*size));
    let (mut sizes, mut filled) = (Vec::new(), 0.0);
    for (size, pilots) in demand {
        filled += pilots;
        // Three thirds must not round up to two.
        sizes.resize((filled - 1e-9).ceil().min(fleet.record.size.into()) as usize, size);
    }
    sizes
}

/// The memory that is enough for the smallest of these classes, and for all that need up to twice
/// as much.
fn small_size(fleet: &Fleet, classes: &[Class]) -> Option<u32> {
    let sizes = classes.iter().map(|class| fleet.memory_for(class.options.resources.needs));
    let smallest = sizes.clone().min()??;
    sizes.flatten().filter(|size| size / 2 <= smallest).max()
}

/// Whether any of the batches goes on with no help from the user, though none of their tasks can
/// start now.
fn any_goes_on(parts: &Parts, batches: &[&Batch]) -> bool {
    let is_under_way = |it: &Batch| !it.is_paused() && (it.counts.running > 0 || it.has_delayed());
    let is_any_under_way = LazyCell::new(|| parts.tasks.batches().any(is_under_way));
    batches.iter().any(|batch| match batch_wait(parts, batch) {
        None => is_under_way(batch),
        Some(Wait::DiskFull | Wait::Clearing) => !batch.is_paused(),
        Some(Wait::StepBefore | Wait::Awaits(_)) => *is_any_under_way,
        Some(_) => false,
    })
}

/// The shortest pilot lifetime that is of use to the class, in whole minutes. It has a margin for
/// starting and for tasks that take longer than usual.
fn shortest_useful(class: Class) -> Option<Duration> {
    let options = class.options;
    let usual = class.usual_time();
    let work = match options.saving.checkpoint {
        Some(checkpoint) => {
            let piece = usual
                .into_iter()
                .chain(checkpoint.slice)
                .fold(SHORTEST_FOR_CHECKPOINTS, Duration::min);
            piece.saturating_add(checkpoint.grace.saturating_mul(2))
        }
        None => (class.promised_time().or(usual)?)
            .max(class.ready().next().and_then(|it| it.2.trouble().needs_time).unwrap_or_default()),
    };
    Some(seconds((work.as_secs() + work.as_secs() / 5 + 60).div_ceil(60) * 60))
}
