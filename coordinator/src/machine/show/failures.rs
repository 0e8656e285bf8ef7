//! Failed tasks, grouped by their cause.

use crate::machine::tasks::{Batch, State};
use scavenge_common::input::InputRef;
use scavenge_common::protocol::view::FailureGroup;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_GROUPS: usize = 20;
const MOST_TASKS_LOOKED_AT: usize = 10_000;

pub fn groups<'a>(batches: impl Iterator<Item = &'a Batch>) -> Vec<FailureGroup> {
    let mut groups = BTreeMap::new();
    for batch in batches.filter(|batch| batch.counts.failed > 0) {
        let failed = batch.touched_tasks().filter(|(_, task)| task.state == State::Failed);
        for (number, task) in failed.take(MOST_TASKS_LOOKED_AT) {
            let Some(input) = batch.inputs.get(number) else { continue };
            let error = task.trouble().error.as_deref().unwrap_or_default();
            let example =
                || FailureGroup { count: 0, task: batch.label(number), error: error.to_owned() };
            // Jobs that share a name count as one batch.
            groups
                .entry((batch.shown_name(), signature(error, input)))
                .or_insert_with(example)
                .count += 1;
        }
    }
    let mut all = Vec::from_iter(groups.into_values());
    all.sort_by_key(|group| Reverse(group.count));
    all.truncate(MOST_GROUPS);
    all
}

/// What failures are grouped by: how the task ended, and the last line that it printed without the
/// words that name files or numbers.
fn signature(error: &str, input: &InputRef) -> (String, Vec<String>) {
    let mut lines = error.lines();
    let (ending, last) = (lines.next().unwrap_or_default(), lines.next_back().unwrap_or_default());
    let own: Vec<String> =
        input.values().map(|it| String::from_utf8_lossy(it).into_owned()).collect();
    let is_general = |word: &&str| {
        let bare = word.trim_matches(|letter: char| !letter.is_alphanumeric());
        !(bare.contains(|it: char| it.is_numeric() || it == '/')
            || own.iter().any(|value| value.split(' ').any(|it| it == bare)))
    };
    let ending = ending.split_once(": ").map_or(ending, |(kind, _)| kind);
    (ending.to_owned(), last.split_whitespace().filter(is_general).map(String::from).collect())
}
