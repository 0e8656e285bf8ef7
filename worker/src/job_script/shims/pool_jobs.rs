//! Answering `scontrol show`, `squeue` and `scancel` for jobs of the pool, which Slurm does not know.

use super::client::{real, scavenge, variable};
use scavenge_common::protocol::view::TaskState;
use scavenge_deploy::slurm::calls::{OwnJob, PoolJobs};
use serde::Deserialize;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::Command;

/// How many tasks one command names, to stay within the limit on arguments.
const TASKS_PER_COMMAND: usize = 5000;

/// An entry of `scavenge tasks --json`.
#[derive(Deserialize)]
struct Task {
    id: String,
    state: TaskState,
    job_name: Option<String>,
}

pub fn show(job: &OwnJob, arguments: &[OsString]) -> io::Result<()> {
    let answer = job.pilot.map(|_| printed_by(real("scontrol")?.args(arguments))).transpose()?;
    io::stdout().write_all(job.rewrite_answer(answer.as_deref()).as_bytes())
}

/// Lists the jobs that are unfinished, as a script may poll for those that it has submitted.
pub fn list(job: &OwnJob, jobs: &PoolJobs, arguments: &[OsString]) -> io::Result<()> {
    let whole = printed_by(real("squeue")?.args(arguments))?;
    let rows = printed_by(real("squeue")?.args(arguments).arg("-h"))?;
    let header = whole.lines().take(whole.lines().count().saturating_sub(rows.lines().count()));
    let row = |task: Task| {
        Some(job.rewrite_row(rows.lines().next()?, &task.id, task.state == TaskState::Waiting))
    };
    let mut lines = header.map(String::from).chain(tasks(job, jobs)?.into_iter().filter_map(row));
    lines.try_for_each(|line| writeln!(io::stdout(), "{line}"))
}

pub fn cancel(job: &OwnJob, jobs: &PoolJobs) -> io::Result<()> {
    tasks(job, jobs)?.chunks(TASKS_PER_COMMAND).try_for_each(|tasks| {
        printed_by(scavenge("cancel").args(tasks.iter().map(|task| &task.id))).map(drop)
    })
}

fn tasks(job: &OwnJob, jobs: &PoolJobs) -> io::Result<Vec<Task>> {
    let listed = |word: &str| -> io::Result<Vec<Task>> {
        Ok(serde_json::from_str(&printed_by(scavenge("tasks").args(["--json", "--", word]))?)?)
    };
    let mut all = Vec::new();
    for id in &jobs.ids {
        let is_its_array = job.element.is_some_and(|(array, _)| array.to_string() == *id);
        let own_task = variable("SCAVENGE_TASK").filter(|_| is_its_array);
        match own_task.as_ref().and_then(|task| task.split_once('/')) {
            Some((batch, _)) => all.extend(listed(&format!("{batch}/"))?),
            None if job.is_own(id) => {
                all.push(Task { id: id.clone(), state: TaskState::Running, job_name: None })
            }
            None => all.extend(listed(id)?),
        }
    }
    if jobs.ids.is_empty() {
        // It is no error if no job has such a name.
        let named = jobs.names.iter().flat_map(|name| listed(name).unwrap_or_default());
        all.extend(named.filter(|task| task.job_name.is_some()));
    }
    all.retain(|task| jobs.includes(task.state));
    Ok(all)
}

fn printed_by(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => {
            let words = String::from_utf8_lossy(&output.stderr);
            Err(io::Error::other(words.trim().trim_start_matches("error: ")))
        }
    }
}
