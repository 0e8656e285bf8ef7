//! The tasks of Python's `Executor`, whose rows and results hold pickles that no person can read.

use scavenge_common::protocol::view::TaskView;
use scavenge_common::text::Text;
use serde_json::Value;

/// The column that says what was called.
pub const TEXT: &str = "call_text";
/// The columns of `results` that are for Python alone.
pub const UNREADABLE: [&str; 4] = ["input", "call", "arguments", "pickle"];
const EXCEPTION_MARK: &str = "scavenge-exception:";

/// The call that a task makes, as in `train(0.01, seed=3)`.
pub fn text(task: &TaskView) -> Option<String> {
    let (_, cell) = task.input.fields().find(|(column, _)| *column == TEXT.as_bytes())?;
    Some(Text::from(cell).to_string())
}

/// What a task's call returned, as in `returned 0.93`.
pub fn returned(task: &TaskView) -> Option<String> {
    text(task)?;
    match serde_json::from_str::<Value>(task.result.as_ref()?).ok()?.get("value_text")? {
        Value::String(text) => Some(format!("returned {text}")),
        _ => None,
    }
}

/// A log without the pickle of an exception.
pub fn readable(log: &str) -> String {
    Vec::from_iter(log.lines().filter(|line| !line.starts_with(EXCEPTION_MARK))).join("\n")
}
