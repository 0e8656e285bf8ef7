//! Results that are kept, though their tasks would give others now.

use crate::machine::format::Goal;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Task};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::template::has_placeholder;
use scavenge_common::text::counted;
use scavenge_common::time::{brief, seconds};
use std::collections::BTreeSet;
use std::time::Duration;

/// More ranges of task numbers than this make a hint that nobody would type.
const MOST_RANGES: usize = 12;
const TIMES_QUICKER: u32 = 4;

/// What a submission should tell of its batch's done tasks.
pub fn caveats(parts: &Parts, batch: &Batch) -> Vec<Problem> {
    by_options(batch).into_iter().chain(by_inputs(parts, batch)).collect()
}

pub fn by_options(batch: &Batch) -> Option<Problem> {
    let eras =
        Some(&batch.record.eras).filter(|it| !(it.goals.is_empty() && it.superseded.is_empty()))?;
    let unmet = |number, task: &Task| {
        let earlier = eras.goal_in(number, task.era).filter(|_| task.is_done());
        earlier.map(|it| Goal::of(&batch.spec_of(number).options).unmet_by(it)).unwrap_or_default()
    };
    let all = batch.touched_tasks().map(|(number, task)| unmet(number, task));
    let all = Vec::from_iter(all.filter(|options| !options.is_empty()));
    let options = Vec::from_iter(BTreeSet::from_iter(all.iter().flatten().copied()));
    let (tasks, name) = (counted(all.len(), "done task"), batch.name());
    let cause = format!("{tasks} of {name} did not run with the present {}", options.join(" and "));
    (!all.is_empty())
        .then(|| with_remedy(cause, batch, |number, task| !unmet(number, task).is_empty()))
}

pub fn by_inputs(parts: &Parts, batch: &Batch) -> impl Iterator<Item = Problem> {
    older_than_awaited(batch).into_iter().chain(left_by_parents(parts, batch))
}

fn older_than_awaited(batch: &Batch) -> Option<Problem> {
    let (name, eras) = (batch.name(), &batch.record.eras);
    let (_, awaited) = eras.old_inputs.as_ref()?;
    let results = match done_in(batch, |era| eras.had_old_inputs(era))? {
        1 => format!("1 result of {name} is older than its inputs"),
        count => format!("{count} results of {name} are older than their inputs"),
    };
    let cause = format!("{results}: batch {awaited} has changed since");
    Some(with_remedy(cause, batch, |_, task| eras.had_old_inputs(task.era)))
}

fn left_by_parents(Parts { tasks, lineage, .. }: &Parts, batch: &Batch) -> Option<Problem> {
    let may_add_them = |parent| {
        tasks.batch(parent).is_some_and(|parent| parent.counts.unfinished() > 0)
            && lineage.child_batches_of(parent).contains(&batch.id())
    };
    if batch.totals.stale == 0 || batch.record.keeps_stale || lineage.parents().any(may_add_them) {
        return None;
    }
    let name = batch.name();
    let cause = match batch.totals.stale {
        1 => format!("1 result of {name} is older than its parent, which did not add it again"),
        count => format!(
            "{count} results of {name} are older than their parents, which did not add them again"
        ),
    };
    Some(with_remedy(cause, batch, |_, task| task.is_stale))
}

/// Tasks that were evicted, and were then done in a fraction of the time that they should take.
pub fn too_quick(batch: &Batch) -> Option<Problem> {
    let usual = batch.pace.duration_within(80).unwrap_or_default();
    let suspect = |number: &u32| {
        let task = batch.task(*number).filter(|_| !batch.record.trusted.contains(number))?;
        let (took, due) =
            (task.outcome()?.took, usual.max(Duration::from_millis(task.cut_off_ms.into())));
        (due >= seconds(1) && took.saturating_mul(TIMES_QUICKER) < due)
            .then_some((*number, took, due))
    };
    let suspects = Vec::from_iter(batch.totals.done_after_eviction.iter().filter_map(suspect));
    let (_, took, due) =
        suspects.first().filter(|_| !has_placeholder(&batch.latest().recipe, "out"))?;
    let numbers = Numbers::from_iter(suspects.iter().map(|(number, ..)| number));
    let named = Numbers::from_iter(numbers.ranges().take(MOST_RANGES));
    let tasks = format!("{}/{}", batch.name(), spelt(&named));
    let cause = format!(
        "{} may have found a half-written file, and taken it for finished work: {tasks} took {} after an \
         eviction, where {} or more is usual",
        counted(numbers.len(), "task"),
        brief(*took),
        brief(*due)
    );
    let hint = format!(
        "check those files, delete any that are cut short, and run `scavenge retry --redo {tasks}`; \
         --makes PATH prevents this, and `scavenge run` with --keep-done accepts what is there"
    );
    Some(Problem::tasks(cause, hint).about(ProblemKind::HalfWritten))
}

/// How many done tasks are of the eras that `is_meant` picks, if any are.
fn done_in(batch: &Batch, is_meant: impl Fn(u32) -> bool) -> Option<u64> {
    let eras = batch.totals.done_by_era.iter().filter(|(era, _)| is_meant(**era));
    Some(eras.map(|(_, done)| done).sum()).filter(|count| *count > 0)
}

fn with_remedy(cause: String, batch: &Batch, is_outdated: impl Fn(u32, &Task) -> bool) -> Problem {
    let outdated =
        batch.touched_tasks().filter(|(number, task)| task.is_done() && is_outdated(*number, task));
    let numbers: Numbers = outdated.map(|(number, _)| number).collect();
    let mut tasks = batch.name().to_string();
    if numbers.len() < batch.counts.total() && numbers.ranges_len() <= MOST_RANGES {
        tasks = format!("{tasks}/{}", spelt(&numbers));
    }
    let hint = format!(
        "`scavenge retry --redo {tasks}` computes again; `scavenge run` with --keep-done accepts \
         what is there"
    );
    Problem::tasks(cause, hint).about(ProblemKind::Outdated)
}

/// Spells task numbers as in `1,5-9`.
fn spelt(numbers: &Numbers) -> String {
    let range = |range: std::ops::RangeInclusive<u32>| match range.into_inner() {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    numbers.ranges().map(range).collect::<Vec<_>>().join(",")
}
