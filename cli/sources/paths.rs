//! Finding the few inputs that should be paths and are not.

use scavenge_common::input::InputList;
use scavenge_common::problem::Problem;
use scavenge_common::text::{Text, counted, first_few};
use std::path::Path;

const SAMPLE: usize = 100;
/// The most paths that are checked in a column, as each is a round trip to a shared file system.
const MOST_LOOKED_AT: usize = 100_000;
const MOST_NAMED: usize = 10;

/// Warns of the missing paths among inputs that mostly exist as paths. Each column of a table is
/// judged by itself.
pub fn missing(inputs: &InputList, exists: impl Fn(&Path) -> bool) -> Vec<Problem> {
    let Some(first) = inputs.first() else { return Vec::new() };
    let check = |column: usize| {
        let cells =
            || inputs.iter().filter_map(|it| it.values().nth(column)).filter(|it| !it.is_empty());
        let is_missing = |cell: &Text| !exists(cell.path());
        let sample: Vec<Text> =
            cells().step_by(inputs.len().div_ceil(SAMPLE)).map(Text::from).collect();
        if sample.iter().filter(|cell| is_missing(cell)).count() * 2 > sample.len() {
            return None;
        }
        let missing: Vec<Text> =
            cells().take(MOST_LOOKED_AT).map(Text::from).filter(is_missing).collect();
        let names = first_few(&missing, MOST_NAMED, Text::to_string);
        let place =
            first.fields().nth(column).map(|(name, _)| format!(" in column {}", Text::from(name)));
        let cause = format!(
            "most inputs{} are paths that exist, but not {} of them:\n{}",
            place.unwrap_or_default(),
            missing.len(),
            names.join("\n")
        );
        let hint = format!(
            "{} will probably fail; the others are not held up",
            counted(missing.len(), "task")
        );
        (!missing.is_empty()).then(|| Problem::usage(cause, hint))
    };
    (0..first.values().count()).filter_map(check).collect()
}
