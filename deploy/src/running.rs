//! Running a scheduler's commands.

use scavenge_common::environment::without_shims;
use scavenge_common::text::{Text, last_lines};
use scavenge_common::time::seconds;
use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// A call's time limit is longer than the two minutes for which `sbatch` retries on a full queue.
const LONGEST_CALL: Duration = seconds(180);

/// The variables that every scheduler's commands, and so pilots, get from us.
pub(crate) const PASSED_VARIABLES: [&str; 11] = [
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

/// The variables among `names` that are set in this process, with their values.
pub(crate) fn own_variables(names: &[&str]) -> BTreeMap<String, Text> {
    let value = |name: &&str| Some((name.to_string(), std::env::var_os(name)?.into()));
    names.iter().filter_map(value).collect()
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Prepares a command with a clean environment, which pilots inherit. The user's variables could
/// filter a listing, and those of an enclosing job would reach the new one.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(PASSED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    // A coordinator that a task started must reach the real commands, not the shims.
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", without_shims(&path.into()))));
    command
}

/// Runs `command`, and returns its output or its complaint. The `harmless` exit codes mean no
/// failure unless a complaint comes with them.
pub(crate) async fn call(
    mut command: Command,
    input: &[u8],
    harmless: &[i32],
) -> Result<String, String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let call = async {
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // The command may refuse its arguments and exit before it reads its input.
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
