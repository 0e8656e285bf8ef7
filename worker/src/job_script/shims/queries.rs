//! Answering `scontrol show` and `squeue` for jobs of the pool, from what Slurm says of the pilot.

use super::client::{real, scavenge};
use scavenge_common::protocol::view::TaskState;
use scavenge_deploy::slurm::calls::OwnJob;
use serde::Deserialize;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, Stdio};

pub fn show(job: &OwnJob, arguments: &[OsString]) -> io::Result<()> {
    let answer = job.pilot.map(|_| printed_by(real("scontrol")?.args(arguments))).transpose()?;
    io::stdout().write_all(job.rewrite_answer(answer.as_deref()).as_bytes())
}

/// Lists those of `ids` that are unfinished, as a script may poll for the jobs that it submitted.
pub fn list(job: &OwnJob, ids: &[String], arguments: &[OsString]) -> io::Result<()> {
    let whole = printed_by(real("squeue")?.args(arguments))?;
    let rows = printed_by(real("squeue")?.args(arguments).arg("-h"))?;
    let header = whole.lines().take(whole.lines().count().saturating_sub(rows.lines().count()));
    let mut lines = Vec::from_iter(header.map(String::from));
    for id in ids {
        if job.is_own(id) || is_unfinished(id)? {
            lines.extend(rows.lines().next().map(|row| job.rewrite_row(row, id)));
        }
    }
    lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))
}

fn is_unfinished(id: &str) -> io::Result<bool> {
    #[derive(Deserialize)]
    struct Task {
        state: TaskState,
    }
    let tasks: Vec<Task> =
        serde_json::from_str(&printed_by(scavenge("tasks").args(["--json", id]))?)?;
    Ok(tasks.iter().any(|it| matches!(it.state, TaskState::Waiting | TaskState::Running)))
}

fn printed_by(command: &mut Command) -> io::Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(io::Error::other("that job cannot be shown")),
    }
}
