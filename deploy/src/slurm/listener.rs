//! When GraceTime starts, Slurm signals a job's steps but not its script. So the script's process
//! listens through a spare step.

use scavenge_common::text::last_lines;
use std::io;
use std::process::Stdio;
use tokio::process::{Child, Command};

/// The prefixes of variables that `srun` takes for its own options. With them it finds no room for
/// the step, or no way to it.
const MISLEADING: [&str; 7] = [
    "SLURM_GPUS",
    "SLURM_GPU_",
    "SLURM_CPUS_PER_GPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_TRES_",
    "SLURM_JWT",
];
/// The exit code by which a shell reports SIGTERM.
const TERMINATED: i32 = 143;

pub struct GraceListener(io::Result<Child>);

impl GraceListener {
    pub(crate) fn start() -> Self {
        let mut srun = Command::new("srun");
        let is_misleading = |name: &str| MISLEADING.iter().any(|it| name.starts_with(it));
        for (name, _) in std::env::vars_os().filter(|it| is_misleading(&it.0.to_string_lossy())) {
            srun.env_remove(name);
        }
        srun.args(["--overlap", "--gres=none", "--mem=0", "--nodes=1", "--ntasks=1", "--mpi=none"]);
        // `cat` ends when its input does, so the step never outlives this process.
        srun.args(["--quiet", "--job-name=grace-listener", "cat"]);
        srun.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        Self(srun.process_group(0).spawn())
    }

    pub fn pid(&self) -> Option<u32> {
        self.0.as_ref().ok()?.id()
    }

    /// Waits for the warning. An error says why there will be none.
    pub async fn heard(mut self) -> Result<(), String> {
        let _input = self.0.as_mut().ok().and_then(|step| step.stdin.take());
        self.ends_with(TERMINATED).await
    }

    /// Ends the listener at once, and tells whether it would have worked.
    pub async fn try_out(self) -> Result<(), String> {
        self.ends_with(0).await
    }

    async fn ends_with(self, code: i32) -> Result<(), String> {
        let output = async { self.0?.wait_with_output().await }.await;
        let output = output.map_err(|error| format!("cannot run srun: {error}"))?;
        match last_lines(&String::from_utf8_lossy(&output.stderr), 2) {
            _ if output.status.code() == Some(code) => Ok(()),
            words if words.is_empty() => Err(format!("srun ended with {}", output.status)),
            words => Err(words),
        }
    }
}
