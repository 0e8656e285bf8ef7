//! Tables whose columns have changed.

use crate::machine::plan::Admission;
use crate::machine::tasks::Tasks;
use scavenge_common::input::{InputRef, column_key};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::Submission;
use scavenge_common::text::counted;
use std::collections::BTreeMap;

/// A warning if new rows have other columns than the rows whose results the batch has.
pub fn other_columns(tasks: &Tasks, work: &Submission, admission: &Admission) -> Option<Problem> {
    let is_new = *admission.numbers.first()? > admission.known;
    let (batch, row) = tasks.named(&work.spec.name).zip(work.inputs.first()).filter(|_| is_new)?;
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
