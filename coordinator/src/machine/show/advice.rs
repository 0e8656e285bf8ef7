//! Options that would run more of a batch's tasks at once, by what its done tasks have used.

use crate::machine::parts::Parts;
use crate::machine::plan::may_run_on;
use crate::machine::tasks::{Batch, Class};
use bytesize::ByteSize;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::seats::{Needs, WHOLE_GPU};
use scavenge_common::text::spelt_memory;

/// Advice fills only this much of a card's time and memory, so that a somewhat larger task still
/// fits.
const PERCENT_TO_FILL: u64 = 85;
const MOST_ON_A_CARD: u64 = 8;

pub fn on(parts: &Parts, batch: &Batch) -> Vec<Problem> {
    // Where each row has its own needs, no one value would suit them.
    let is_meant = |it: &Class| {
        it.counts.waiting > 0
            && !batch.spec().is_job_script()
            && it.options.resources.columns.is_empty()
            && it.options.execution.gang.is_none()
    };
    let Some(class) = batch.classes().filter(is_meant).max_by_key(|it| it.counts.waiting) else {
        return Vec::new();
    };
    let workers =
        Vec::from_iter(parts.roster.available().filter(|it| may_run_on(&parts.fleets, class, it)));
    let advice = sharing(class, &workers).into_iter().chain(less_memory(class, &workers));
    advice.map(|problem| problem.about(ProblemKind::Underused)).collect()
}

fn sharing(Class { batch, options, .. }: Class, workers: &[&WorkerInfo]) -> Option<Problem> {
    let (busy, bytes) = (batch.peak_usage.utilisation.get()?, batch.peak_usage.gpu_memory.get()?);
    let cards = workers.iter().flat_map(|it| &it.card_memory).filter(|it| **it > 0);
    let card = u64::from(*cards.min()?) << 20;
    let by_memory = card / 100 * PERCENT_TO_FILL / bytes.max(1);
    let count = (PERCENT_TO_FILL / busy.max(1)).min(by_memory).min(MOST_ON_A_CARD);
    if count < 2 || options.resources.needs.gpus.is_some_and(|gpus| gpus != WHOLE_GPU) {
        return None;
    }
    let share = f64::from(WHOLE_GPU / count as u32) / f64::from(WHOLE_GPU);
    Some(Problem::tasks(
        format!(
            "tasks of {} keep their GPU at most {busy}% busy, and use at most {} of its {}",
            batch.name(),
            ByteSize(bytes),
            ByteSize(card)
        ),
        format!("the same command with --gpus {share} runs {count} on each card"),
    ))
}

fn less_memory(Class { batch, options, .. }: Class, workers: &[&WorkerInfo]) -> Option<Problem> {
    let (needs, peak) =
        (options.resources.needs, u32::try_from(batch.peak_usage.memory.get()?).ok()?);
    let enough = peak.saturating_add(peak / 4).checked_next_multiple_of(if peak > 8192 {
        1024
    } else {
        64
    })?;
    let seats =
        |needs| workers.iter().map(|it| u64::from(it.capacity.seats_for(needs))).sum::<u64>();
    let (now, then) =
        (seats(needs), seats(Needs { memory: Some(enough), ..needs.without_memory() }));
    (then > now && !needs.is_memory_a_hint).then(|| {
        Problem::tasks(
            format!(
                "tasks of {} use at most {} of memory, and each is given {}",
                batch.name(),
                spelt_memory(peak),
                spelt_memory(needs.wanted_memory())
            ),
            format!(
                "the same command with --mem-per-task {} runs {then} at once instead of {now}",
                spelt_memory(enough)
            ),
        )
    })
}
