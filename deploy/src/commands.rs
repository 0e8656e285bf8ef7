//! Running `sbatch`, `squeue` and `scancel` for one pool.

use crate::answers::{self, LISTING_FORMAT, ListedJob, Refusal};
use crate::{options, script};
use scavenge_common::environment::without_stand_ins;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::process::{find_program, own_program};
use scavenge_common::text::last_lines;
use scavenge_common::time::seconds;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Longer than the two minutes for which `sbatch` retries when the queue is full.
const LONGEST_CALL: Duration = seconds(180);

/// The only variables that Slurm's commands, and so pilots, get from us.
pub(crate) const KEPT: [&str; 14] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "TZ",
    "LD_LIBRARY_PATH",
    "KRB5CCNAME",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
    "SCAVENGE_LISTEN",
    "SCAVENGE_LEASE",
];

pub fn is_installed() -> bool {
    find_program("sbatch".as_ref(), std::env::var_os("PATH").as_deref(), Path::new(".")).is_some()
}

/// Asks Slurm whether it would take such a pilot, and submits nothing.
pub async fn try_out(spec: &FleetSpec) -> Result<(), Refusal> {
    let mut sbatch = command("sbatch");
    sbatch.arg("--test-only").args(&spec.sbatch);
    run(sbatch, b"#!/bin/sh\n").await.map(drop).map_err(Refusal::of)
}

pub async fn submit(
    pool: &Pool,
    fleet: &Name,
    spec: &FleetSpec,
    exclude: &[String],
) -> Result<JobId, Refusal> {
    // Slurm fails a job whose log has no folder, and leaves no word of why.
    let prepared = std::fs::create_dir_all(pool.pilot_logs()).and_then(|()| own_program());
    let program = prepared.map_err(|e| Refusal::NotNow(format!("cannot prepare a pilot: {e}")))?;
    let mut sbatch = command("sbatch");
    sbatch.args(options::excluding(&spec.sbatch, exclude));
    // A requeued job is held for two minutes; a new one is not.
    sbatch.args(["--parsable", "--no-requeue", "--export=ALL"]);
    sbatch.arg(log_option(&pool.pilot_logs()));
    sbatch.arg(format!("--job-name={}{fleet}", job_prefix(pool)));
    sbatch.current_dir(pool.pilot_logs());
    let printed = run(sbatch, &script::pilot(&program, pool, fleet, spec)).await;
    let printed = printed.map_err(Refusal::of)?;
    answers::parse_job_id(&printed)
        .ok_or_else(|| Refusal::Unanswered(format!("sbatch printed no job id: {printed}")))
}

/// Every pilot of the pool, with those that ended lately. An error means unknown, never none.
pub async fn list(pool: &Pool) -> Result<Vec<ListedJob>, String> {
    let mut squeue = command("squeue");
    squeue.args(["--noheader", "--all", "--states=all", "--Format", LISTING_FORMAT]);
    squeue.arg(format!("--user={}", nix::unistd::getuid()));
    Ok(answers::parse_listing(&run(squeue, b"").await?, &job_prefix(pool)))
}

pub async fn cancel(jobs: &[JobId], only_if_pending: bool) -> Result<(), String> {
    let mut scancel = command("scancel");
    scancel.args(only_if_pending.then_some("--state=PENDING"));
    scancel.arg("--quiet").args(jobs.iter().map(JobId::to_string));
    run(scancel, b"").await.map(drop)
}

/// Sends a job's output to `JOB.log` in `folder`. Slurm expands % in the whole path.
pub(crate) fn log_option(folder: &Path) -> OsString {
    let parts: Vec<&[u8]> =
        folder.as_os_str().as_encoded_bytes().split(|&byte| byte == b'%').collect();
    OsString::from_vec([b"--output=", &parts.join(&b"%%"[..])[..], b"/%j.log"].concat())
}

fn job_prefix(pool: &Pool) -> String {
    format!("scavenge-{}-", pool.id())
}

/// With a clean environment, which pilots inherit. `SQUEUE_*` would filter the listing, and an
/// enclosing job's `SLURM_*` would reach the new one and break its steps.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(KEPT.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    // A coordinator that a task started must reach the real ones.
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", without_stand_ins(&path.into()))));
    command
}

/// What it printed, or what it complained of.
pub(crate) async fn run(mut command: Command, input: &[u8]) -> Result<String, String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let call = async {
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // It may refuse its arguments and exit before it reads.
            let _ = stdin.write_all(input).await;
        }
        child.wait_with_output().await
    };
    let output = match tokio::time::timeout(LONGEST_CALL, call).await {
        Ok(output) => output.map_err(|error| format!("cannot run {program}: {error}"))?,
        Err(_) => return Err(format!("{program} timed out")),
    };
    let complaint = last_lines(&String::from_utf8_lossy(&output.stderr), 6);
    match output.status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Some(_) if !complaint.is_empty() => Err(complaint),
        Some(code) => Err(format!("{program} exited with code {code}")),
        None => Err(format!("{program} was killed in mid-communication")),
    }
}
