//! Sending short tasks ahead, so that a seat does not wait for a round trip and a sync after each.
//!
//! A spare has no seat. Its worker gives it that of the next task of its batch to succeed there, or
//! hands it back. Until then it shows as waiting, and losing it is no eviction.

use super::search::Search;
use crate::machine::parts::Parts;
use crate::machine::tasks::Batch;
use scavenge_common::ids::{BatchId, TaskId, WorkerId};
use scavenge_common::time::seconds;
use std::time::Duration;

/// Beside longer tasks a round trip is nothing, and a spare could miss a seat elsewhere.
const LONGEST_TASK: Duration = seconds(1);
/// How much work each seat has in hand.
const RESERVE: Duration = Duration::from_millis(100);

/// How many spares of which batch each worker lacks. `blocked` are the batches that wait for seats,
/// the most urgent first.
pub fn spares_lacking(parts: &Parts, blocked: &[BatchId]) -> Vec<(WorkerId, BatchId, usize)> {
    let batches = || blocked.iter().filter_map(|id| parts.tasks.batch(*id));
    if batches().all(|batch| spares_for_a_seat(batch) == 0) {
        return Vec::new();
    }
    let search = Search::new(parts);
    let lack = |id| {
        // A seat that comes free is for the most urgent batch that could use it.
        let batch = batches().find(|batch| search.suits(batch, id))?;
        let worker = parts.roster.get(id)?;
        if worker.info.edition == 0 || parts.health.is_doubted(&worker.info.node) {
            return None;
        }
        let seats = worker.seats.keys().filter(|it| it.task.batch == batch.id()).count();
        Some((id, batch.id(), (seats * spares_for_a_seat(batch)).checked_sub(worker.spares.len())?))
    };
    parts.seating.restless().filter_map(lack).collect()
}

pub fn next_spare(parts: &Parts, batch: BatchId) -> Option<TaskId> {
    let (_, number, task) = parts.tasks.batch(batch)?.ready().next()?;
    // One with a past may have wishes as to where it runs.
    task.trouble.is_none().then_some(TaskId { batch, number })
}

fn spares_for_a_seat(batch: &Batch) -> usize {
    let is_simple = !batch.limits().resumes() && batch.limits().gang.is_none();
    match batch.pace.duration_within(80) {
        Some(usual) if is_simple && usual <= LONGEST_TASK => {
            (RESERVE.as_millis() / usual.as_millis().max(1)).max(1) as usize
        }
        _ => 0,
    }
}
