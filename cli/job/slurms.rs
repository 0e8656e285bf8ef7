//! Giving a job to Slurm's own `sbatch`, when a job script submits one that we cannot run.

use crate::render::say;
use scavenge_common::ids::JobId;
use scavenge_common::problem::Problem;
use scavenge_common::text::{Text, harmless};
use scavenge_deploy::slurm::sbatch::Line;
use scavenge_worker::job_script::shims::{AS_SBATCH, real};
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;

/// Becomes the real `sbatch`, with the arguments of the script's call. `line` has the job's options,
/// and `input` is its script if that came from standard input. Returns only with an error.
pub fn submit(problem: Problem, line: &Line, input: Option<&Text>) -> anyhow::Result<()> {
    let Ok(mut sbatch) = real("sbatch") else { return Err(problem.into()) };
    // Slurm would take an id that it does not know for a job that has long ended.
    let awaited = line.value("dependency").map(|it| it.lossy()).unwrap_or_default();
    let mut ids = awaited.split([':', ',', '?', '+']).filter_map(JobId::with_index);
    if let Some((id, _)) = ids.find(|(id, _)| id.is_made_up()) {
        let cause =
            format!("{}; and Slurm cannot wait for {id}, which it does not know", problem.cause);
        let hint = "submit it with no --dependency, at the end of the job that it is to follow";
        return Err(Problem::usage(cause, hint).into());
    }
    let cause = problem.cause.lines().next().unwrap_or_default();
    say(format!("scavenge leaves this job to Slurm: {}", harmless(cause)));
    if let Some(script) = input {
        let mut file = tempfile::tempfile()?;
        file.write_all(script.bytes()).and_then(|()| file.rewind())?;
        sbatch.stdin(file);
    }
    let flag = format!("--{AS_SBATCH}");
    Err(sbatch.args(std::env::args_os().skip_while(|word| *word != *flag).skip(1)).exec().into())
}
