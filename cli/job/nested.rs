//! What only a job script's `sbatch` does: it gives a job that we cannot run to Slurm, and its
//! `--wait` is Slurm's.

use crate::client::{Client, Detail};
use crate::exit::JobFailed;
use crate::render::say;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::link::reconnect_pauses;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::text::{Text, harmless};
use scavenge_common::time::seconds;
use scavenge_deploy::slurm::sbatch::Line;
use scavenge_worker::job_script::shims::{AS_SBATCH, real};
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;

/// Becomes the real `sbatch`, with the arguments of the script's call. `line` has the job's options,
/// and `input` is its script if that came from standard input. Returns only with an error.
pub fn leave_to_slurm(problem: Problem, line: &Line, input: Option<&Text>) -> anyhow::Result<()> {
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

/// Waits in silence for that job alone, and fails with the highest exit code of its elements.
pub async fn wait(mut client: Client, job: Name) -> anyhow::Result<()> {
    let (tasks, mut pauses, mut highest) = (Selection::Batch(job), reconnect_pauses(seconds(2)), 0);
    client.waits = true;
    while client.progress(&tasks).await?.tasks.unfinished() > 0 {
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
    let note = |page: Vec<TaskView>| {
        let failed = page.iter().filter(|task| task.state != TaskState::Done);
        let codes = failed.map(|task| task.exit_code.unwrap_or(1).clamp(1, 255) as u8);
        highest = codes.fold(highest, u8::max);
        Ok(true)
    };
    client.tasks(&tasks, None, Detail::Brief, note).await?;
    if highest == 0 { Ok(()) } else { Err(JobFailed(highest).into()) }
}
