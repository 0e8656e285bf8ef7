//! Running a batch's `--notify` command.

use crate::machine::format::Notice;
use scavenge_common::pool::Pool;
use scavenge_common::time::{brief, seconds};
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

const PATIENCE: Duration = seconds(120);

/// The shell that runs the command makes its log first, and gives up if the log exists. So the
/// command runs only once, even if a coordinator dies and the next repeats its chores.
const ONCE: &str = r#"set -C
{ exec 3>"$1"; } 2>/dev/null && exec >&3 2>&3 3>&- || { [ -e "$1" ] && exit 0; }
cd -- "$2" && PATH=$PATH:/usr/bin:/bin exec timeout -k 5 "$3" bash --norc -c "$4""#;

/// Runs the `--notify` command. A failure is logged, and the command is not run again.
pub fn run(pool: &Pool, notice: &Notice) {
    let log = pool.notice_log(&notice.spec.name, notice.time);
    let trouble = match start(pool, notice) {
        Ok(status) if status.success() => return,
        Ok(status) if status.code() == Some(124) => format!("was ended after {}", brief(PATIENCE)),
        Ok(status) => format!("failed ({status}); see {}", log.display()),
        Err(error) => format!("could not start: {error}"),
    };
    tracing::warn!("the --notify command of {} {trouble}", notice.spec.name);
}

fn start(
    pool: &Pool,
    Notice { spec, time, summary, variables }: &Notice,
) -> io::Result<ExitStatus> {
    // On a full disk, the command runs with no log.
    let _ = std::fs::create_dir_all(pool.logs(&spec.name));
    let mut input = std::fs::File::from(nix::sys::memfd::memfd_create(
        c"summary",
        nix::sys::memfd::MFdFlags::MFD_CLOEXEC,
    )?);
    input.write_all(summary.as_bytes()).and_then(|()| input.rewind())?;
    let mut bash = Command::new("/bin/bash");
    bash.args(["--norc", "-c", ONCE, "notify"]).arg(pool.notice_log(&spec.name, *time));
    bash.arg(&spec.recipe.folder).arg(PATIENCE.as_secs().to_string()).args(&spec.links.notify);
    bash.env_clear().envs(spec.environment.iter()).env("SCAVENGE_POOL", pool.root());
    bash.envs(variables.iter().map(|(name, value)| (format!("SCAVENGE_{name}"), value)));
    bash.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).status()
}
