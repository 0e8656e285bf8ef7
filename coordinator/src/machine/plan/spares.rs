//! Sending short tasks ahead, so that a seat does not wait for a round trip and a sync after each.
//!
//! A spare has no seat. Its worker gives it that of the next task of its batch to succeed there, or
//! hands it back. Until then it shows as waiting, and losing it is no eviction.

use super::search::Search;
use crate::machine::parts::Parts;
use crate::machine::tasks::Class;
use scavenge_common::ids::{BatchId, WorkerId};
use scavenge_common::time::seconds;
use std::time::Duration;

/// Only tasks this short get spares. Beside longer tasks a round trip is nothing, and a spare could
/// miss a seat elsewhere.
const LONGEST_TASK: Duration = seconds(1);
/// How much work each seat has in hand as spares.
const RESERVE: Duration = Duration::from_millis(100);

/// How many spares of which batch each worker lacks. `blocked` are the classes that wait for seats,
/// the most urgent first.
pub fn spares_lacking<'a>(
    parts: &Parts,
    blocked: impl Iterator<Item = Class<'a>> + Clone,
) -> Vec<(WorkerId, BatchId, usize)> {
    if blocked.clone().all(|class| spares_for_a_seat(class) == 0) {
        return Vec::new();
    }
    let search = Search::new(parts);
    let wanted = |id| {
        // A seat that comes free is for the most urgent class that could use it.
        let class = blocked.clone().find(|class| search.suits(*class, id))?;
        let worker = parts.roster.get(id)?;
        let batch = class.id.batch;
        let seats = worker.seats.keys().filter(|it| it.task.batch == batch).count();
        Some((id, batch, (seats * spares_for_a_seat(class)).checked_sub(worker.spares.len())?))
    };
    parts.seating.newly_seated().filter_map(wanted).collect()
}

pub(super) fn spares_for_a_seat(class: Class) -> usize {
    match class.batch.pace.duration_within(80) {
        Some(usual) if class.attempts_are_independent() && usual <= LONGEST_TASK => {
            (RESERVE.as_millis() / usual.as_millis().max(1)).max(1) as usize
        }
        _ => 0,
    }
}
