//! Cells that a program would misread, as a spreadsheet has saved them.

use super::ReadContext;
use super::delimited::Row;
use regex::RegexSet;
use scavenge_common::input::column_key;
use scavenge_common::problem::Problem;
use serde_json::Value;
use std::sync::LazyLock;

/// Each kind of such a cell, with what it is and how to mend it. Excel translates its errors.
const KINDS: [(&str, &str, &str); 3] = [
    (
        r"^(#[^\sa-z]+[!?]|#(N/A|NV|N/D|N/B|I/T|Н/Д|##+)|Err:\d{3})$",
        "a spreadsheet's error",
        "mend that cell",
    ),
    (
        r"^[-+]?(\d*,\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?|\d{1,3}(\.\d{3})+,\d+) ?%?$",
        "a number with a comma",
        "write numbers with a decimal point, and no other marks",
    ),
    (r"^[-+]?\d+(\s\d+)+([.,]\d+)?$", "a number with spaces in it", "take the spaces out"),
];

/// Refuses such a cell in a column that the command uses. In another, which a task may yet read, it
/// is only remarked on.
pub fn check(names: &[String], body: &[Row], reading: &mut ReadContext) -> Result<(), Problem> {
    static PATTERNS: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(KINDS.map(|it| it.0)).expect("they are valid"));
    let is_named =
        |name: &String| reading.wanted.iter().any(|it| column_key(it) == column_key(name));
    let takes_all =
        reading.otherwise_uses_all && !reading.uses_first_cell && !names.iter().any(is_named);
    let is_used = |(at, name)| (is_named(name), takes_all || (at == 0 && reading.uses_first_cell));
    let used = Vec::from_iter(names.iter().enumerate().map(is_used));
    for Row { line, cells, .. } in body {
        for ((cell, name), &(is_named, is_taken)) in cells.iter().zip(names).zip(&used) {
            if cell.is_empty() && is_named {
                reading.remark(
                    || format!("line {line} has no {name}"),
                    "its task gets an empty value",
                );
            }
            let may_be_one = cell.contains(|it: char| "#,:".contains(it) || it.is_whitespace());
            let Some(kind) =
                may_be_one.then(|| PATTERNS.matches(cell).into_iter().next()).flatten()
            else {
                continue;
            };
            let (_, what, remedy) = KINDS[kind];
            let cause = || format!("line {line} has {what} in column {name}: {cell}");
            if is_named || is_taken {
                let example = format!("{{{}: {}}}", Value::from(&**name), Value::from(&**cell));
                let hint = format!(
                    "{remedy}; to pass it on purpose, give the table as JSON Lines, as in {example}"
                );
                return Err(Problem::usage(cause(), hint));
            }
            reading.remark(
                cause,
                "the command does not name that column, and its task gets the cell as it is",
            );
        }
    }
    Ok(())
}
