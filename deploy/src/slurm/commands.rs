//! Running Slurm's commands.

use super::reasons;
use crate::terms::Refusal;
use scavenge_common::environment::without_stand_ins;
use scavenge_common::fleet::Site;
use scavenge_common::process::find_program;
use scavenge_common::text::{Text, last_lines};
use scavenge_common::time::seconds;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Longer than the two minutes for which `sbatch` retries when the queue is full.
const LONGEST_CALL: Duration = seconds(180);

/// The only variables that Slurm's commands, and so pilots, get from us.
pub(crate) const KEPT: [&str; 11] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "TZ",
    "LD_LIBRARY_PATH",
    "KRB5CCNAME",
    "SLURM_JWT",
    "SCAVENGE_LISTEN",
    "SCAVENGE_LEASE",
];
/// With those that choose the cluster.
pub(crate) const CHOOSING: [&str; 3] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"];

pub fn is_installed() -> bool {
    find_program("sbatch".as_ref(), std::env::var_os("PATH").as_deref(), Path::new(".")).is_some()
}

/// The cluster that is named, or else the one that Slurm's commands reach from here.
pub fn site(cluster: Option<&str>) -> Site {
    // In a job, Slurm sets SLURM_CONF to a copy that only that node has.
    if cluster.is_none() && std::env::var_os("SLURM_JOB_ID").is_some() {
        return Site(None);
    }
    let mut variables = own_choice();
    variables.extend(cluster.map(|name| ("SLURM_CLUSTERS".into(), name.into())));
    Site(Some(variables))
}

fn own_choice() -> BTreeMap<String, Text> {
    let value = |name: &&str| Some((name.to_string(), std::env::var_os(name)?.into()));
    CHOOSING.iter().filter_map(value).collect()
}

/// With a clean environment, which pilots inherit. `SQUEUE_*` would filter the listing, and an
/// enclosing job's `SLURM_*` would reach the new one and break its steps.
pub(crate) fn command(program: &str, site: &Site) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(KEPT.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    for (name, value) in site.0.clone().unwrap_or_else(own_choice) {
        command.env(name, value.os());
    }
    // A coordinator that a task started must reach the real ones.
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", without_stand_ins(&path.into()))));
    command
}

/// What a command that takes no input prints.
pub(crate) async fn ask(program: &str, site: &Site, arguments: &[&str]) -> Result<String, Refusal> {
    let mut command = command(program, site);
    command.args(arguments);
    run(command, b"").await
}

/// What it printed, or what it complained of.
pub(crate) async fn run(command: Command, input: &[u8]) -> Result<String, Refusal> {
    call(command, input, &[]).await.map_err(reasons::refusal)
}

/// `harmless` are the exit codes that mean no failure unless a complaint comes with them.
pub(super) async fn call(
    mut command: Command,
    input: &[u8],
    harmless: &[i32],
) -> Result<String, String> {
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
        Some(code) if harmless.contains(&code) => Ok(String::new()),
        Some(code) => Err(format!("{program} exited with code {code}")),
        None => Err(format!("{program} was killed in mid-communication")),
    }
}
