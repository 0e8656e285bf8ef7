//! What workers say of their running attempts.

use crate::machine::parts::Parts;
use crate::machine::tasks::Batch;
use scavenge_common::protocol::activity::Activity;
use scavenge_common::protocol::view::{Counts, Stall};
use scavenge_common::time::seconds;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

const TIMES_THE_USUAL: u32 = 5;
const SHORTEST_STALL: Duration = seconds(60);
/// The most stalled tasks that are shown for each batch.
const MOST_STALLS: usize = 5;

/// What the task is doing, as told of the first of its members that is running.
pub fn activity(parts: &Parts, batch: &Batch, number: u32) -> Option<Activity> {
    batch.task(number)?.holds().iter().find_map(|hold| {
        let attempt = hold.attempt_of(batch.id_of(number));
        let worker = parts.roster.get(hold.worker);
        let worker = worker.filter(|it| it.linked && it.seats.contains_key(&attempt))?;
        Some(worker.activity.get(&attempt)?.after(parts.now.since(worker.heard)))
    })
}

pub fn stall(parts: &Parts, batch: &Batch, number: u32) -> Option<Stall> {
    let activity = activity(parts, batch, number)?;
    let usual =
        batch.pace.duration_within(80).max(batch.class_of(number)?.options.resources.estimate)?;
    let attempt = batch.task(number)?.holds().first()?.attempt;
    (activity.elapsed >= usual.saturating_mul(TIMES_THE_USUAL).max(SHORTEST_STALL)).then(|| Stall {
        task: batch.label(number),
        attempt,
        usual,
        activity,
    })
}

/// The few longest stalls among these tasks.
pub fn stalls(parts: &Parts, batch: &Batch, numbers: &BTreeSet<u32>) -> Vec<Stall> {
    let mut stalls: Vec<Stall> = numbers.iter().filter_map(|it| stall(parts, batch, *it)).collect();
    stalls.sort_by_key(|stall| Reverse(stall.activity.elapsed));
    stalls.truncate(MOST_STALLS);
    stalls
}

/// The numbers of the batch's tasks that hold a seat.
pub fn seated(parts: &Parts, batch: &Batch) -> BTreeSet<u32> {
    if batch.counts.running == 0 {
        return BTreeSet::new();
    }
    let tasks = parts.roster.workers().flat_map(|worker| worker.seated()).map(|it| it.task);
    tasks.filter(|task| task.batch == batch.id()).map(|task| task.number).collect()
}

/// Counts as waiting the tasks that have left their seats and are not done yet, of which a batch of
/// short tasks has hundreds. Returns how many those are.
pub fn count_only_seated(counts: &mut Counts, seated: usize) -> u64 {
    let finishing = counts.running.saturating_sub(seated as u64);
    (counts.running, counts.waiting) = (counts.running - finishing, counts.waiting + finishing);
    finishing
}
