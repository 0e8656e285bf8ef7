//! What a Slurm job knows of itself.

use crate::commands;
use scavenge_common::ids::JobId;
use scavenge_common::time::{Timestamp, seconds};
use std::process::Stdio;
use std::time::Duration;
use tokio::process::{Child, Command};

/// Whether this variable makes a framework think that it owns the job and should start or join
/// its other ranks.
pub fn claims_the_job(name: &str) -> bool {
    const HIDDEN: [&str; 7] = [
        "SLURM_NTASKS",
        "SLURM_NPROCS",
        "SLURM_PROCID",
        "SLURM_LOCALID",
        "SLURM_NODEID",
        "SLURM_NTASKS_PER_NODE",
        "SLURM_GTIDS",
    ];
    HIDDEN.contains(&name) || name.starts_with("PMI_") || name.starts_with("PMIX_")
}

/// Whether a pilot with this variable has it from the site, as from a TaskProlog, and not from us.
pub fn comes_from_the_site(name: &str) -> bool {
    !commands::KEPT.contains(&name)
}

/// The job that this process runs in.
#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    pub node: Option<String>,
    pub cpus: Option<u32>,
    pub processes: Option<u32>,
    /// The node's own numbers for the job's GPUs. With `ConstrainDevices` the device list counts
    /// from 0 in every job, so only these tell one card from another.
    pub gpu_numbers: Vec<String>,
}

pub enum Prospect {
    /// Its grace time has started already.
    Preempted,
    /// `None` if the job has no time limit, or Slurm does not say.
    TimeLeft(Option<Duration>),
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Job {
    pub fn current() -> Option<Self> {
        let gpus = variable("SLURM_STEP_GPUS").or_else(|| variable("SLURM_JOB_GPUS"));
        Some(Self {
            id: JobId(variable("SLURM_JOB_ID")?.parse().ok()?),
            node: variable("SLURMD_NODENAME"),
            cpus: variable("SLURM_CPUS_ON_NODE").and_then(|count| count.parse().ok()),
            processes: variable("SLURM_NTASKS").and_then(|count| count.parse().ok()),
            gpu_numbers: gpus.iter().flat_map(|list| list.split(',')).map(String::from).collect(),
        })
    }

    pub async fn prospect(&self) -> Prospect {
        // The variable came with Slurm 23.02.
        let end = match variable("SLURM_JOB_END_TIME") {
            Some(end) => end,
            None => {
                match self.ask("PreemptTime:|,EndTime:").await.unwrap_or_default().split_once('|') {
                    // Its end has been pulled in, and says nothing of how long such jobs live.
                    Some((preempted, _)) if preempted.parse::<u64>().is_ok() => {
                        return Prospect::Preempted;
                    }
                    answer => answer.unwrap_or_default().1.to_owned(),
                }
            }
        };
        let left =
            end.trim().parse().map(|end| (Timestamp(0) + seconds(end)).since(Timestamp::now()));
        // Slurm ends a job without a limit a year after its start.
        Prospect::TimeLeft(left.ok().filter(|left| *left < seconds(360 * 86400)))
    }

    /// Whether Slurm has begun to take its node back. `None` if Slurm does not say.
    pub async fn is_preempted(&self) -> Option<bool> {
        let answer = self.ask("PreemptTime:|,State:").await?;
        let (time, state) = answer.split_once('|')?;
        Some(time.parse::<u64>().is_ok() || state.trim() == "PREEMPTED")
    }

    async fn ask(&self, format: &str) -> Option<String> {
        let mut squeue = commands::command("squeue");
        squeue.env("SLURM_TIME_FORMAT", "%s");
        squeue.args(["--noheader", "--states=all", "--Format", format]);
        squeue.arg(format!("--jobs={}", self.id));
        let printed = tokio::time::timeout(seconds(15), commands::run(squeue, b"")).await.ok()?;
        printed.ok()?.lines().last().map(String::from)
    }

    /// When GraceTime starts, Slurm signals a job's steps but not its script. So the script's
    /// process listens through a spare step. `None` inside a step, which hears it directly.
    pub fn listen_for_grace(&self) -> Option<GraceListener> {
        if variable("SLURM_STEP_ID").is_some() {
            return None;
        }
        let mut srun = Command::new("srun");
        srun.args(["--overlap", "--gres=none", "--mem=0", "--nodes=1", "--ntasks=1", "--mpi=none"]);
        // `cat` ends when its input does, so the step never outlives this process.
        srun.args(["--quiet", "--job-name=grace-listener", "cat"]);
        srun.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        let mut step = srun.spawn().ok()?;
        Some(GraceListener { _input: step.stdin.take()?, step })
    }
}

pub struct GraceListener {
    step: Child,
    _input: tokio::process::ChildStdin,
}

impl GraceListener {
    /// Waits for the step to end, and tells whether SIGTERM ended it. Any other ending only means
    /// that there will be no early warning.
    pub async fn heard(mut self) -> bool {
        self.step.wait().await.is_ok_and(|status| status.code() == Some(143))
    }

    pub fn pid(&self) -> Option<u32> {
        self.step.id()
    }
}
