//! What a batch's `--notify` command is told.

use super::failures;
use super::waits::Obstacles;
use crate::machine::format::{Notice, NotifyReason};
use crate::machine::parts::Parts;
use crate::machine::plan::has_ended;
use crate::machine::tasks::Batch;
use scavenge_common::ids::BatchId;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::view::TaskState;
use scavenge_common::text::{counted, harmless};

const FAILURES_NAMED: usize = 3;

pub fn due_news(parts: &Parts) -> Vec<(BatchId, NotifyReason, Notice)> {
    let watched = || parts.tasks.batches().filter(|it| it.spec().links.notify.is_some());
    let waiting = watched().filter(|it| it.counts.running == 0 && it.counts.waiting > 0);
    let obstacles = Obstacles::of(parts, waiting.map(Batch::id));
    let news = |batch: &Batch| news_of(parts, batch, &obstacles).map(|it| (batch.id(), it.0, it.1));
    watched().filter_map(news).collect()
}

/// The notice that is due for the batch. `None` unless it has ended or needs a person, and that has
/// yet to be told.
fn news_of(parts: &Parts, batch: &Batch, obstacles: &Obstacles) -> Option<(NotifyReason, Notice)> {
    let (Parts { tasks, lineage, after, .. }, mut counts) = (parts, batch.wanted());
    if counts.running > 0 || parts.requests.is_sweeping(batch.id()) {
        return None;
    }
    // A batch that ends mixed is not over until the user has chosen.
    let mixed = has_ended(tasks, batch).then(|| super::mixed::mixed(parts, batch));
    let is_over = mixed == Some(None);
    let (reason, event, headline) = match is_over {
        true => (
            NotifyReason::Ended { tasks: counts.total(), attempts: batch.totals.attempts },
            "ended",
            "has ended",
        ),
        false => (NotifyReason::NeedsAPerson { done: counts.done }, "stuck", "needs you"),
    };
    let may_add_more = |parent| {
        parent != batch.id()
            && tasks.batch(parent).is_some_and(|it| it.counts.unfinished() > 0)
            && after.is_fed_by(batch.id(), &lineage.child_batches_of(parent))
    };
    if batch.record.notified == Some(reason)
        || (mixed.is_some() && lineage.parents().any(may_add_more))
    {
        return None;
    }

    let obstacle = obstacles.get(batch).filter(|_| counts.waiting > 0);
    // A stop needs no notice, as the user knows of it.
    let problem = obstacle.filter(|it| {
        it.problem.kind != ProblemKind::Stopped
            && (it.is_final() || it.problem.kind == ProblemKind::DiskFull)
    });
    let problem = problem
        .map(|it| &it.problem)
        .or(batch.record.refusal.as_ref())
        .or(mixed.iter().flatten().next());
    if !is_over && problem.is_none() {
        return None;
    }
    let states = TaskState::ALL.map(|state| (state.word(), *counts.of(state)));
    let mut variables = vec![
        ("BATCH".to_owned(), batch.name().to_string()),
        ("EVENT".into(), event.into()),
        ("TOTAL".into(), counts.total().to_string()),
    ];
    variables.extend(states.map(|(word, count)| (word.to_uppercase(), count.to_string())));
    let others = states.iter().filter(|(word, count)| *word != "done" && *count > 0);
    let others: String = others.map(|(word, count)| format!(", {count} {word}")).collect();
    let first =
        format!("{} {headline}: {} of {} done{others}", batch.title(), counts.done, counts.total());
    let summary = summary(first, batch, problem);
    Some((
        reason,
        Notice {
            spec: batch.spec_like(batch.latest()).into(),
            time: parts.now,
            summary,
            variables,
        },
    ))
}

fn summary(first: String, batch: &Batch, problem: Option<&Problem>) -> String {
    let failures = failures::groups([batch].into_iter()).into_iter().take(FAILURES_NAMED);
    let failures = failures
        .map(|it| format!("{} failed like {}: {}", counted(it.count, "task"), it.task, it.error));
    let problem = problem.map(|it| format!("{}\nhint: {}", it.cause, it.hint));
    let text = Vec::from_iter([first].into_iter().chain(failures).chain(problem)).join("\n");
    text.lines().map(|line| harmless(line) + "\n").collect()
}
