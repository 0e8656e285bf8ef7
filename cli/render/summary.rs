//! What a submission has done or would do, in words.

use super::{problem, say};
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{SubmitSummary, Unlisted};
use scavenge_common::text::{counted, harmless};
use std::ops::RangeInclusive;

/// Says if the batch has tasks whose inputs a command that `lists_all` no longer has.
pub fn say_unlisted(name: &Name, summary: &SubmitSummary, lists_all: bool) {
    let Some(Unlisted { count, numbers, first_input }) =
        summary.unlisted.as_ref().filter(|_| lists_all)
    else {
        return;
    };
    let range = |it: &RangeInclusive<u32>| match (it.start(), it.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    let named: u64 = numbers.iter().map(|it| u64::from(it.end() - it.start()) + 1).sum();
    let which = match (*count, named == *count) {
        (1, _) => "it",
        (_, true) => "them",
        _ => "the first of them",
    };
    let cause = format!(
        "{name} also has {} that this command does not list, {} {first_input}",
        counted(*count, "task"),
        if *count == 1 { "for" } else { "such as" }
    );
    let hint = format!(
        "to drop {which} from the results, `scavenge remove {name}/{}`",
        Vec::from_iter(numbers.iter().map(range)).join(",")
    );
    say(problem("note", &Problem::usage(cause, hint)));
}

pub fn say_counts(name: &Name, count: usize, summary: &SubmitSummary) {
    let count = count as u64;
    let queued = count.saturating_sub(summary.added + summary.requeued + summary.already_done);
    let others = [
        (summary.requeued, "requeued"),
        (summary.already_done, "already done"),
        (queued, "already queued"),
    ];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {count} {what}"));
    say(format!(
        "batch {name}: {}{}",
        counted(summary.added, "new task"),
        others.collect::<String>()
    ));
    if !summary.changes.is_empty() {
        say(format!("options changed: {}", harmless(&summary.changes.join(", "))));
    }
}
