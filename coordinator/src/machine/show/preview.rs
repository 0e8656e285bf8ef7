//! What a request would do that its user may not expect.

use crate::machine::format::{Action, Pass};
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::{Admission, passes_of};
use crate::machine::tasks::{Batch, Change};
use scavenge_common::input::{InputRef, column_key};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{Preview, Request};
use scavenge_common::text::counted;
use std::collections::BTreeMap;

pub fn preview(parts: &Parts, request: &Request) -> Result<Preview, Problem> {
    let (mut preview, mut passes) = (Preview::default(), passes_of(parts, request)?);
    if let Request::Submit(work) = request
        && let Some(batch) = parts.tasks.named(&work.spec.name)
    {
        let admission = Admission::of(&parts.tasks, work)?;
        if let (Some(first), Some(number)) = (work.inputs.first(), admission.numbers.first())
            && *number > admission.known
        {
            preview.warnings.extend(other_columns(batch, first));
        }
        passes.push(admission.pass(batch.id()));
    }
    for Pass { batch, action, numbers, .. } in with_successors(parts, passes) {
        let Some(batch) = parts.tasks.batch(batch) else { continue };
        let tasks = numbers.into_iter().flatten().filter_map(|number| batch.task(number));
        let change = Change::asked(action, batch.options());
        let mut changed = tasks.filter(|task| task.admits(&change)).peekable();
        if changed.peek().is_some() && !batch.spec().is_job_script() {
            preview.recipes.push((batch.name().clone(), batch.record.spec.recipe.clone()));
        }
        if action == Action::Redo {
            for task in changed {
                preview.deleted.results += u64::from(task.outcome().is_some());
                preview.deleted.checkpoints += u64::from(task.has_checkpoint());
            }
        }
    }
    Ok(preview)
}

/// Adds passes for later steps, as a task that starts over takes the later steps for its input with
/// it.
fn with_successors(parts: &Parts, passes: Vec<Pass>) -> Vec<Pass> {
    let (mut unvisited, mut all) = (passes, Vec::<Pass>::new());
    while let Some(mut pass) = unvisited.pop() {
        let seen = all.iter().filter(|it| it.batch == pass.batch).flat_map(|it| &it.numbers);
        let numbers = Numbers::from_iter(&pass.numbers) - Numbers::from_iter(seen);
        let steps =
            parts.after.next_steps(pass.batch).into_iter().filter(|_| pass.action == Action::Redo);
        for (step, batch) in
            steps.filter_map(|it| parts.tasks.batch(it).zip(parts.tasks.batch(pass.batch)))
        {
            let later = step.inputs.alike(&batch.inputs, numbers.iter());
            unvisited.push(Pass::new(step.id(), Action::Redo, later.ranges().collect()));
        }
        pass.numbers = numbers.ranges().collect();
        all.push(pass);
    }
    all.sort_by_key(|pass| pass.batch);
    all
}

/// A warning if a new `row` has other columns than the rows whose results the batch has.
fn other_columns(batch: &Batch, row: &InputRef) -> Option<Problem> {
    let (known, now) = (batch.inputs.all(), columns(row));
    let (first, last) = (columns(known.first()?), columns(known.last()?));
    let is_alike = |other: &BTreeMap<_, _>| other.keys().eq(now.keys());
    if batch.counts.done == 0
        || now.is_empty()
        || last.is_empty()
        || is_alike(&first)
        || is_alike(&last)
    {
        return None;
    }
    let only_in = |one: &BTreeMap<String, String>, other: &BTreeMap<_, _>, how| {
        let own = one.iter().filter(|(key, _)| !other.contains_key(*key));
        own.map(|(_, name)| format!("{name} {how}")).collect::<Vec<_>>()
    };
    let changes = [only_in(&now, &last, "is new"), only_in(&last, &now, "is gone")].concat();
    let (name, results) = (batch.name(), counted(batch.counts.done, "result"));
    let cause = format!(
        "every row counts as a new task beside the {results} of {name}, as a task is its whole \
         row, and column {}",
        changes.join(", column ")
    );
    let hint = format!(
        "to keep those results and compute nothing again, run the table with its earlier columns; \
         `scavenge cancel {name}` ends new tasks that have gone in"
    );
    Some(Problem::usage(cause, hint).about(ProblemKind::OtherWork))
}

/// The row's column names as they are spelt, by their keys.
fn columns(row: &InputRef) -> BTreeMap<String, String> {
    let names = row.fields().map(|(name, _)| String::from_utf8_lossy(name).into_owned());
    names.map(|name| (column_key(&name), name)).collect()
}
