//! All that the pool's work asks of a fleet.

use super::demand::demand;
use super::fit::calls_for;
use super::start::{Wait, gate};
use crate::machine::fleets::{Fleet, Need};
use crate::machine::parts::Parts;
use crate::machine::tasks::Batch;
use scavenge_common::time::seconds;
use std::time::Duration;

/// With less, a task that saves would spend much of its pilot on loading and saving.
const SHORTEST_FOR_CHECKPOINTS: Duration = seconds(600);
const SHORT_TASK: Duration = seconds(60);

pub fn need(parts: &Parts, fleet: &Fleet) -> Need {
    let is_served = |batch: &&Batch| {
        batch.counts.unfinished() > 0
            && calls_for(batch, fleet)
            && fleet.shape().capacity.seats_for(batch.limits().needs) > 0
    };
    let batches = Vec::from_iter(parts.tasks.batches().filter(is_served));
    let pilots = demand(parts, fleet);
    let is_at_work = parts.roster.workers().any(|worker| {
        let is_own =
            worker.info.pilot.is_some() && worker.info.fleet.as_ref() == Some(fleet.name());
        is_own && !worker.attempts.is_empty() && !worker.is_warned()
    });
    let open = batches.iter().filter(|batch| gate(parts, batch).is_ok());
    let shortest: Option<Vec<_>> = open.map(|batch| shortest_useful(batch)).collect();
    let is_short =
        |batch: &&Batch| batch.pace.duration_within(50).is_some_and(|it| it < SHORT_TASK);
    let pilots_for_one = |batch: &&Batch| {
        batch.limits().members().div_ceil(fleet.shape().capacity.seats_for(batch.limits().needs))
    };
    Need {
        pilots,
        at_once: batches.iter().map(pilots_for_one).max().unwrap_or(0),
        shortest: shortest.and_then(|all| all.into_iter().max()),
        is_at_work,
        is_relied_on: pilots > 0 || batches.iter().any(|batch| goes_on(parts, batch)),
        has_short_tasks: batches.iter().any(is_short),
    }
}

/// Whether it gets on with no help from the user, though none of its tasks can start now.
fn goes_on(parts: &Parts, batch: &Batch) -> bool {
    let is_under_way =
        |it: &Batch| !it.is_paused() && (it.counts.running > 0 || it.line.has_delayed());
    match gate(parts, batch) {
        Ok(()) => is_under_way(batch),
        Err(Wait::DiskFull | Wait::Clearing) => !batch.is_paused(),
        Err(Wait::Awaits(_)) => parts.tasks.batches().any(is_under_way),
        Err(_) => false,
    }
}

/// In whole minutes, with a margin for starting and for tasks that take longer than usual.
fn shortest_useful(batch: &Batch) -> Option<Duration> {
    let limits = batch.limits();
    let usual = limits.estimate.or_else(|| batch.pace.duration_within(80));
    let work = match limits.checkpoint {
        Some(checkpoint) => {
            let piece = usual
                .into_iter()
                .chain(checkpoint.slice)
                .fold(SHORTEST_FOR_CHECKPOINTS, Duration::min);
            piece.saturating_add(checkpoint.grace.saturating_mul(2))
        }
        None => usual?
            .max(batch.ready().next().and_then(|it| it.2.trouble().needs_time).unwrap_or_default()),
    };
    Some(seconds((work.as_secs() + work.as_secs() / 5 + 60).div_ceil(60) * 60))
}
