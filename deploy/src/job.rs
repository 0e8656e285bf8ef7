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

/// The job that this process runs in.
pub struct Job {
    pub id: JobId,
    pub node: Option<String>,
    pub cpus: Option<u32>,
    /// The node's own numbers for the job's GPUs. With `ConstrainDevices` the device list counts
    /// from 0 in every job, so only these tell one card from another.
    pub gpu_numbers: Vec<String>,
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
            gpu_numbers: gpus.iter().flat_map(|list| list.split(',')).map(String::from).collect(),
        })
    }

    /// `None` if the job has no time limit, or Slurm does not say.
    pub async fn time_left(&self) -> Option<Duration> {
        let mut end = variable("SLURM_JOB_END_TIME");
        if end.is_none() {
            // The variable came with Slurm 23.02.
            let mut squeue = commands::command("squeue");
            squeue.env("SLURM_TIME_FORMAT", "%s");
            squeue.args(["--noheader", "--format=%e", &format!("--jobs={}", self.id)]);
            end = tokio::time::timeout(seconds(15), commands::run(squeue, b"")).await.ok()?.ok();
        }
        let end = Timestamp(0) + seconds(end?.lines().last()?.trim().parse().ok()?);
        // Slurm ends a job without a limit a year after its start.
        Some(end.since(Timestamp::now())).filter(|left| *left < seconds(360 * 86400))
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
