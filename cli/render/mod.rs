//! What people and scripts see. Data goes to stdout, all else to stderr, and users' text is made
//! harmless on its way to a terminal.

pub mod call;
pub mod progress;

pub mod screen;
pub mod story;
pub mod summary;

use comfy_table::{Table, presets};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::{Counts, FleetView, TaskView};
use scavenge_common::text::{Text, harmless};
use serde::Serialize;
use serde_json::{Value, json};
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

/// Prints a line on stderr. Unlike `eprintln!`, it does not panic when the terminal has gone.
pub fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints a line on stdout.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

pub fn json(document: &impl Serialize) -> anyhow::Result<()> {
    Ok(print(serde_json::to_string_pretty(document)?)?)
}

pub fn warn(warning: &Problem) {
    say(problem("warning", warning));
}

pub fn problem(level: &str, problem: &Problem) -> String {
    let cause: Vec<String> = problem.cause.lines().map(harmless).collect();
    match problem.hint.as_str() {
        "" => format!("{level}: {}", cause.join("\n  ")),
        hint => format!("{level}: {}\nhint: {}", cause.join("\n  "), harmless(hint)),
    }
}

/// Shortens a task's error to its cause and the last line that the task printed.
pub fn error_in_brief(error: &str) -> String {
    match error.lines().collect::<Vec<_>>()[..] {
        [cause, .., last] => format!("{cause}: {last}"),
        _ => error.to_owned(),
    }
}

pub fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).to_string()
}

pub fn in_bytes(mebibytes: u32) -> u64 {
    u64::from(mebibytes) << 20
}

/// Shows an amount of memory that is given in MiB, or a dash if there is none.
pub fn memory(peak: Option<u32>) -> String {
    peak.map_or("-".to_owned(), |it| bytes(in_bytes(it)))
}

/// A path as the user sees it: relative to the current folder, if it is below that.
pub fn shown_path(path: &Path) -> Text {
    let here = std::env::current_dir().unwrap_or_default();
    let below = path.strip_prefix(here).ok().filter(|rest| !rest.as_os_str().is_empty());
    below.unwrap_or(path).into()
}

/// Puts counts of tasks into words, as in "12 of 900 done, 8 running, 880 waiting".
pub fn counts(counts: Counts, finishing: u64) -> String {
    let mut parts = vec![format!("{} of {} done", counts.done, counts.total())];
    let others = [
        (finishing, "finishing"),
        (counts.running, "running"),
        (counts.waiting.saturating_sub(finishing), "waiting"),
        (counts.failed, "failed"),
        (counts.cancelled, "cancelled"),
    ];
    for (count, word) in others {
        parts.extend((count > 0).then(|| format!("{count} {word}")));
    }
    parts.join(", ")
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(
        rows.into_iter().map(|row| row.iter().map(|cell| harmless(cell)).collect::<Vec<_>>()),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn fleets(fleets: &[FleetView]) -> String {
    let row = |fleet: &FleetView| {
        let mut tally = std::collections::BTreeMap::<String, usize>::new();
        for pilot in &fleet.pilots {
            let reason = pilot.reason.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            let age = if pilot.outdated { " with earlier options" } else { "" };
            *tally.entry(format!("{}{reason}{age}", pilot.state)).or_default() += 1;
        }
        let mut tally: Vec<String> =
            tally.iter().map(|(state, count)| format!("{count} {state}")).collect();
        tally.extend(fleet.standby.map(|_| "1 standby".into()));
        let pilots = if tally.is_empty() { "none".to_owned() } else { tally.join(", ") };
        let options =
            fleet.arguments.join(if fleet.site.scheduler().is_some() { ", " } else { " " });
        vec![fleet.name.to_string(), fleet.size.to_string(), pilots, options]
    };
    table(&["FLEET", "SIZE", "PILOTS", "OPTIONS"], fleets.iter().map(row))
}

pub fn task_id(task: &TaskView) -> String {
    task.job
        .as_ref()
        .map_or_else(|| format!("{}/{}", task.batch, task.id.number), |job| job.id.clone())
}

/// A task's input as it is shown: a value, a whole row, or a Python call. A job's id has its index,
/// so its name is shown.
pub fn input(task: &TaskView) -> String {
    if let Some(text) =
        task.job.as_ref().map(|job| job.name.to_string()).or_else(|| call::text(task))
    {
        return text;
    }
    let cell = |(column, cell)| format!("{}={}", Text::from(column), Text::from(cell));
    let cells: Vec<String> = task.input.fields().map(cell).collect();
    if cells.len() > 1 { cells.join(" ") } else { Text::from(task.input.value()).to_string() }
}

/// One entry of `tasks --json` and `results --json`.
pub fn task_json(pool: &Pool, task: &TaskView) -> Value {
    let output = task.has_output.then(|| Text::from(pool.result(&task.batch, task.id.number)));
    json!({
        "id": task_id(task),
        "batch": task.batch,
        "job_name": task.job.as_ref().map(|job| &job.name),
        "input": (!task.input.is_none()).then(|| Text::from(task.input.value())),
        "fields": task.input.fields_json(),
        "state": task.state,
        "attempts": task.attempts,
        "evictions": task.evictions,
        "failures": task.failures,
        "round": task.round,
        "exit_code": task.exit_code,
        "output": output,
        "result": task.result.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok()),
        "error": task.error,
        "reason": task.reason,
        "node": task.node,
        "elapsed_seconds": task.elapsed.map(|elapsed| elapsed.as_secs_f64()),
        "gpu": task.usage,
        "peak_memory_bytes": task.peak_memory.map(in_bytes),
        "staged": task.input.staged().map(|it| json!({"name": it.name, "digest": it.digest})).collect::<Value>(),
    })
}
