//! One task's story, for people and for scripts.

use super::{bytes, in_bytes, input, memory, problem, shown_path, table, task_id};
use crate::kept::Item;

use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::{AttemptView, TaskState, TaskView};
use scavenge_common::text::{counted, harmless};
use scavenge_common::time::{Timestamp, brief};
use serde_json::{Value, json};

/// How many of the latest attempts are shown. A task with rounds may have thousands.
const ATTEMPTS_SHOWN: usize = 20;

/// The text that `why` prints. `log_tail` is an attempt's number and the end of its standard error.
pub fn story(
    pool: &Pool,
    task: &TaskView,
    provenance: String,
    kept: &[Item],
    log_tail: Option<&(u32, String)>,
) -> String {
    let attempts = task.history.as_deref().unwrap_or_default();
    let given =
        Some(input(task)).filter(|it| !it.is_empty()).map(|it| format!(" ({})", harmless(&it)));
    let mut parts = vec![format!(
        "{}{}: {}, after {}, {} and {}",
        task_id(task),
        given.unwrap_or_default(),
        task.state.word(),
        counted(task.attempts, "attempt"),
        counted(task.evictions, "eviction"),
        counted(task.failures, "failure"),
    )];
    if !attempts.is_empty() {
        let earlier = attempts.len().saturating_sub(ATTEMPTS_SHOWN);
        let rows = attempts[earlier..].iter().map(|attempt| row(attempt, task.members > 1));
        let more = (earlier > 0).then(|| format!("\n--json has {earlier} earlier ones too"));
        parts.push(
            table(&["ATTEMPT", "STARTED", "NODE", "GPU", "TOOK", "MEMORY", "ENDING"], rows)
                + &more.unwrap_or_default(),
        );
    }
    parts.push(provenance);
    parts.extend(saves(attempts));
    if let Some(usage) = &task.usage {
        let busy = usage.utilisation.map(|percent| format!(", {percent}% busy"));
        let peak = usage.peak_memory_bytes.map(|peak| format!(", {} at most", bytes(peak)));
        parts.push(format!(
            "GPU: {}{}{}",
            harmless(&usage.model),
            busy.unwrap_or_default(),
            peak.unwrap_or_default()
        ));
    }
    if let Some((attempt, words)) = log_tail {
        let lines: String = words.lines().map(|line| format!("\n  {}", harmless(line))).collect();
        parts.push(format!("the last of attempt {attempt} on stderr:{lines}"));
    }
    // The table shows the cause of a shortage, but only the task's error has the remedy.
    if task.state == TaskState::Failed
        && attempts.iter().any(|it| it.number == task.last_attempt && it.shortage.is_some())
    {
        parts.extend(
            task.error
                .iter()
                .flat_map(|it| it.lines().next())
                .map(|it| format!("it {}", harmless(it))),
        );
    }
    let lines = kept
        .iter()
        .map(|it| format!("\n  {} ({}): {}", it.what, bytes(it.bytes), shown_path(it.path.path())));
    let way_back = task
        .comes_back
        .then(|| format!("\n`scavenge cancel {}` brings the latest result back", task_id(task)));
    parts.extend(
        (!kept.is_empty())
            .then(|| format!("kept for it:{}", String::from_iter(lines.chain(way_back)))),
    );
    parts.extend(loss(task).map(|loss| problem("note", loss)));
    parts.extend(next_step(pool, task));
    parts.join("\n\n")
}

/// What saving the task's processes has cost, and what has gone wrong with it.
fn saves(attempts: &[AttemptView]) -> Option<String> {
    let all = Vec::from_iter(attempts.iter().filter_map(|it| it.saves));
    let restores = Vec::from_iter(all.iter().filter_map(|it| it.restore));
    let mut lines = Vec::from_iter(all.iter().rfind(|it| it.count > 0).map(|latest| {
        format!(
            "its processes were saved {}, which took {}, and restored {}, which took {}; the last image had {}",
            counted(all.iter().map(|it| u64::from(it.count)).sum::<u64>(), "time"),
            brief(all.iter().map(|it| it.paused).sum()),
            counted(restores.len(), "time"),
            brief(restores.iter().sum()),
            bytes(latest.bytes),
        )
    }));
    let mut seen = std::collections::BTreeSet::new();
    for attempt in attempts {
        let news = attempt.notes.iter().filter(|it| seen.insert(*it));
        lines.extend(news.map(|it| format!("in attempt {}, {}", attempt.number, harmless(it))));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// The advice on saving from the latest attempt that lost its work.
pub fn loss(task: &TaskView) -> Option<&Problem> {
    task.history.iter().flatten().rev().find_map(|attempt| attempt.loss.as_ref())
}

fn row(attempt: &AttemptView, is_gang: bool) -> Vec<String> {
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let job = attempt.job.map(|job| format!(" (job {job})")).unwrap_or_default();
    let ending = attempt.ending().unwrap_or("still running".to_owned());
    let lost = if attempt.loss.is_some() { "; it saved nothing" } else { "" };
    let restored =
        if attempt.saves.is_some_and(|it| it.restore.is_some()) { "restored; " } else { "" };
    vec![
        if is_gang {
            format!("{}, rank {}", attempt.number, attempt.rank)
        } else {
            attempt.number.to_string()
        },
        format!("{} ago", brief(Timestamp::now().since(attempt.started))),
        or_dash(attempt.node.clone().unwrap_or_default() + &job),
        or_dash(attempt.devices.join(",")),
        brief(attempt.took),
        memory(attempt.peak_memory),
        format!("{restored}{}{lost}", ending.lines().next().unwrap_or_default()),
    ]
}

fn next_step(pool: &Pool, task: &TaskView) -> Option<String> {
    let id = task_id(task);
    Some(match (task.state, &task.remedy, &task.reason) {
        (_, Some(remedy), _) => problem("now", remedy),
        (_, _, Some(reason)) => format!("now: {}", harmless(reason)),
        (TaskState::Running, ..) => {
            let folder = output_so_far(pool, task)
                .map(|it| format!("it writes its output to {}\n", shown_path(&it)));
            format!("{}hint: `scavenge logs -f {id}` follows it", folder.unwrap_or_default())
        }
        (TaskState::Failed | TaskState::Cancelled, ..) => {
            format!(
                "hint: `scavenge logs {id}` shows all that it printed; `scavenge debug {id}` tries it here; `scavenge retry {id}` runs it again"
            )
        }
        _ => {
            let folder = task.has_output.then(|| pool.result(&task.batch, task.id.number));
            let returned = super::call::returned(task).map(|it| format!("it {}", harmless(&it)));
            let output = returned.or(folder.map(|it| format!("its output is {}", shown_path(&it))));
            let output = output.unwrap_or("it left no output folder".to_owned());
            output
                + &task
                    .error
                    .as_ref()
                    .map(|error| format!("; {}", harmless(error)))
                    .unwrap_or_default()
        }
    })
}

pub fn output_so_far(pool: &Pool, task: &TaskView) -> Option<std::path::PathBuf> {
    task.generation.filter(|_| task.state == TaskState::Running).map(|it| pool.output(task.id, it))
}

pub fn attempt_json(attempt: &AttemptView) -> Value {
    json!({
        "attempt": attempt.number,
        "rank": attempt.rank,
        "node": attempt.node,
        "devices": attempt.devices,
        "job": attempt.job,
        "started": attempt.started.0 as f64 / 1000.0,
        "seconds": attempt.took.as_secs_f64(),
        "verdict": attempt.verdict.as_ref().map_or("running", |verdict| verdict.word()),
        "ending": attempt.ending(),
        "lost": attempt.loss.is_some(),
        "gpu": attempt.usage,
        "saves": attempt.saves.map(|it| json!({
            "count": it.count,
            "paused_seconds": it.paused.as_secs_f64(),
            "image_bytes": it.bytes,
            "restore_seconds": it.restore.map(|it| it.as_secs_f64()),
        })),
        "notes": attempt.notes,
        "peak_memory_bytes": attempt.peak_memory.map(in_bytes),
    })
}
