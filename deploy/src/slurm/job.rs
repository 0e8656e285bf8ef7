//! What a Slurm job knows of itself.

use super::commands;
use crate::running::{PASSED_VARIABLES, variable};
use crate::types::{Job, TimeStatus};
use scavenge_common::fleet::Site;
use scavenge_common::ids::JobId;
use scavenge_common::time::{Timestamp, seconds};

/// Whether a pilot with this variable has it from the site, as from a TaskProlog, and not from us.
fn comes_from_the_site(name: &str) -> bool {
    !PASSED_VARIABLES.contains(&name) && !commands::SITE_VARIABLES.contains(&name)
}

pub(crate) fn current() -> Option<Job> {
    let id_in = |name| variable(name)?.parse().ok().map(JobId);
    // A command in a task has that task's id, which Slurm does not know.
    let id = id_in("SLURM_JOB_ID")?;
    let id = if id.is_made_up() { id_in("SCAVENGE_PILOT").unwrap_or(id) } else { id };
    let gpus = variable("SLURM_STEP_GPUS").or_else(|| variable("SLURM_JOB_GPUS"));
    let number = |name| variable(name)?.parse::<u32>().ok().filter(|it| *it > 0);
    let cpus = number("SLURM_CPUS_ON_NODE");
    let by_cpus = || number("SLURM_MEM_PER_CPU")?.checked_mul(cpus?);
    Some(Job {
        node: variable("SLURMD_NODENAME"),
        cpus,
        memory: number("SLURM_MEM_PER_NODE").or_else(by_cpus),
        processes: variable("SLURM_NTASKS").and_then(|count| count.parse().ok()),
        gpu_numbers: gpus.iter().flat_map(|list| list.split(',')).map(String::from).collect(),
        is_slurms: true,
        comes_from_the_site,
        ..Job::plain(id)
    })
}

pub(crate) async fn time_status(job: JobId) -> TimeStatus {
    // Slurm sets this variable only from version 23.02.
    let end = match variable("SLURM_JOB_END_TIME") {
        Some(end) => end,
        None => {
            match ask(job, "PreemptTime:|,EndTime:").await.unwrap_or_default().split_once('|') {
                // Preemption brings the end forward, so it does not show how long such jobs live.
                Some((preempted, _)) if preempted.parse::<u64>().is_ok() => {
                    return TimeStatus::Preempted;
                }
                answer => answer.unwrap_or_default().1.to_owned(),
            }
        }
    };
    let left = end.trim().parse().map(|end| (Timestamp(0) + seconds(end)).since(Timestamp::now()));
    // Slurm ends a job without a limit a year after its start.
    TimeStatus::TimeLeft(left.ok().filter(|left| *left < seconds(360 * 86400)))
}

/// Whether Slurm has begun to take the job's node back. `None` if Slurm does not say.
pub(crate) async fn is_preempted(job: JobId) -> Option<bool> {
    let answer = ask(job, "PreemptTime:|,State:").await?;
    let (time, state) = answer.split_once('|')?;
    Some(time.parse::<u64>().is_ok() || state.trim() == "PREEMPTED")
}

/// When Slurm will end the job. A preemption brings that forward to the end of the GraceTime.
pub(crate) async fn end_of_grace(job: JobId) -> Option<Timestamp> {
    let answer = ask(job, "PreemptTime:|,EndTime:").await?;
    let (_, end) = answer.split_once('|').filter(|it| it.0.parse::<u64>().is_ok())?;
    Some(Timestamp(0) + seconds(end.trim().parse().ok()?))
}

async fn ask(job: JobId, format: &str) -> Option<String> {
    let mut squeue = commands::command("squeue", &Site::default());
    squeue.env("SLURM_TIME_FORMAT", "%s");
    squeue.args(["-h", "-t", "all", "-O", format, "-j", &job.to_string()]);
    let printed = tokio::time::timeout(seconds(15), commands::run(squeue, b"")).await.ok()?;
    printed.ok()?.lines().last().map(String::from)
}

/// Whether this process is in a step. From Slurm 26.05 a batch script has a step id too, which is
/// -5, or the same as an unsigned number.
pub(crate) fn is_in_a_step() -> bool {
    variable("SLURM_STEP_ID").is_some_and(|id| id.parse::<i32>().is_ok_and(|id| id >= 0))
}
