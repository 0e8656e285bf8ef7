//! Tasks one by one, a page at a time.

use super::activity::{activity, stall};
use super::waits::Obstacles;
use crate::machine::format::Restart;
use crate::machine::numbers::{Numbers, TaskSet};
use crate::machine::parts::Parts;
use crate::machine::plan::select;
use crate::machine::tasks::{Batch, Hold, State, Task};
use scavenge_common::ids::TaskId;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{AttemptView, JobView, TaskPage, TaskState, TaskView};
use scavenge_common::seats::WHOLE_GPU;
use std::collections::BTreeMap;

const ROWS_PER_PAGE: usize = 2000;

#[derive(Clone, Copy)]
pub struct RowDetail {
    pub results: bool,
    pub history: bool,
}

pub fn page(
    parts: &Parts,
    tasks: &Selection,
    state: Option<TaskState>,
    detail: RowDetail,
    after: Option<TaskId>,
) -> Result<TaskPage, Problem> {
    let (selected, mut rows) = (select(parts, tasks)?, Vec::new());
    let batches =
        selected.iter().filter_map(|(id, numbers)| Some((parts.tasks.batch(*id)?, numbers)));
    let whole =
        batches.filter(|(batch, numbers)| after.is_none() && numbers.len() == batch.counts.total());
    let versions = whole.map(|(batch, _)| (batch.name().clone(), batch.version())).collect();
    let obstacles = Obstacles::of(parts, selected.keys().copied());
    for (batch, numbers) in following(parts, selected, after) {
        let is_named = matches!(tasks, Selection::Tasks(..)) && numbers.len() == 1;
        let is_meant = |task: &Task| {
            state.is_none_or(|state| state == task.shown_state()) && (is_named || !task.is_removed)
        };
        // Most waiting tasks are fresh, and the fresh tasks of a class all wait for the same
        // reason.
        let mut of_fresh = BTreeMap::new();
        let mut reason = |number| match batch.class_of(number) {
            Some(class) if batch.task(number) == Some(Task::fresh()) && !batch.is_held(number) => {
                of_fresh.entry(class.id).or_insert_with(|| obstacles.reason(class, number)).clone()
            }
            class => obstacles.reason(class?, number),
        };
        for number in numbers.iter().filter(|it| batch.task(*it).is_some_and(is_meant)) {
            if rows.len() == ROWS_PER_PAGE {
                return Ok(TaskPage { rows, more: true, versions });
            }
            rows.extend(row(parts, batch, number, detail, &obstacles, reason(number)));
        }
    }
    Ok(TaskPage { rows, more: false, versions })
}

/// The tasks that come `after` the last task of an earlier page.
pub(super) fn following(
    parts: &Parts,
    tasks: TaskSet,
    after: Option<TaskId>,
) -> impl Iterator<Item = (&Batch, Numbers)> {
    tasks.into_iter().filter_map(move |(id, mut numbers)| {
        match after {
            Some(after) if after.batch > id => return None,
            Some(after) if after.batch == id => {
                numbers = numbers.split_off(after.number.saturating_add(1))
            }
            _ => {}
        }
        Some((parts.tasks.batch(id)?, numbers))
    })
}

fn row(
    parts: &Parts,
    batch: &Batch,
    number: u32,
    RowDetail { results, history }: RowDetail,
    obstacles: &Obstacles,
    reason: Option<String>,
) -> Option<TaskView> {
    let task = batch.task(number)?;
    let (state, latest) = (task.shown_state(), task.attempts.latest());
    let published =
        if let State::Done(outcome) = task.state { outcome } else { Default::default() };
    let worker = task.run().and_then(|_| parts.roster.get(task.holds().first()?.worker));
    let elapsed = match (task.run(), activity(parts, batch, number)) {
        (Some(_), Some(activity)) => Some(activity.elapsed),
        (Some(run), None) => Some(parts.now.since(run.since)),
        (None, _) => task.outcome().map(|outcome| outcome.took),
    };
    let remedy =
        if history && state == TaskState::Waiting { obstacles.remedy(batch, number) } else { None };
    Some(TaskView {
        id: batch.id_of(number),
        batch: batch.name().clone(),
        job: batch
            .spec()
            .job_name()
            .map(|name| JobView { id: batch.label(number), name: name.clone() }),
        input: batch.inputs.get(number)?.into(),
        state,
        attempts: latest.saturating_sub(task.attempt_counts.unstarted + u32::from(task.is_spare())),
        last_attempt: latest,
        evictions: task.attempt_counts.evictions,
        failures: task.attempt_counts.failures,
        round: task.rounds_done + 1,
        exit_code: task.exit_code,
        has_output: published.has_output,
        result: (results && published.has_result).then(String::new),
        error: task.trouble().error.clone(),
        reason: reason.or(task.is_abandoned.then(|| match task.is_removed {
            true => "it was removed; a command that lists it again computes it anew".into(),
            false => "the task that added it has started over, and has not added it again".into(),
        })),
        generation: match task.is_in_a_race() {
            true => task.racers().first().map(|it| it.attempt),
            false => task.attempts.folders().map(|it| it.current),
        },
        share: batch
            .class_of(number)?
            .options
            .resources
            .needs
            .gpus
            .map_or(1.0, |it| f64::from(it.min(WHOLE_GPU)) / f64::from(WHOLE_GPU)),
        is_removed: task.is_removed,
        is_resumable: batch.class_of(number)?.options.saving.resumes(),
        built_on: (task.is_done() && task.accepted > 0).then_some(task.built_from..=task.accepted),
        folders: task
            .attempts
            .folders()
            .filter(|_| task.has_saved && !task.may_run())
            .map(|it| it.current),
        comes_back: task.set_aside_for() == Some(Restart::Asked),
        snapshot: batch.spec_of(number).recipe.snapshot.clone().filter(|_| history),
        node: worker.map(|worker| worker.info.node.clone()),
        usage: (results && task.has_gpu_usage).then(Default::default),
        elapsed,
        stall: stall(parts, batch, number),
        members: batch.class_of(number)?.options.execution.members(),
        history: history.then(|| running_attempts(parts, batch.id_of(number), task)),
        remedy,
        peak_memory: Some(task.peak_memory).filter(|peak| *peak > 0),
    })
}

fn running_attempts(parts: &Parts, id: TaskId, task: &Task) -> Vec<AttemptView> {
    let view = |hold: Hold| {
        let worker = parts.roster.get(hold.worker)?;
        let (info, started) = (&worker.info, hold.since);
        Some(AttemptView {
            number: hold.attempt,
            rank: hold.rank,
            node: Some(info.node.clone()),
            devices: hold.seat()?.devices.pick(&info.devices).cloned().collect(),
            job: info.pilot,
            started,
            took: parts.now.since(started),
            verdict: None,
            loss: None,
            usage: None,
            peak_memory: None,
            shortage: None,
            left_nothing: false,
            saves: worker.activity.get(&hold.attempt_of(id)).and_then(|it| it.saves),
            notes: Vec::new(),
        })
    };
    task.holds().into_iter().filter_map(view).collect()
}
