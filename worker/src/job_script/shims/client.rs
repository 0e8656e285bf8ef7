//! How a shim reaches the task's worker, its pool, or Slurm's real command.

use super::{JOB, PILOT, SOCKET, ShimRequest};
use scavenge_common::environment::{SHIMS, without_shims};
use scavenge_common::ids::JobId;
use scavenge_common::process::find_program;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::calls::OwnJob;
use scavenge_deploy::types::JobAction;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The job that the calling task takes itself for, if it does.
pub fn own_job() -> Option<OwnJob> {
    let script = variable(JOB).and_then(|json| serde_json::from_str(&json).ok());
    OwnJob::of(script, variable(PILOT).and_then(|id| id.parse().ok()).map(JobId), variable)
}

pub(super) fn scavenge(verb: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("scavenge").arg(verb);
    command
}

pub fn real(command: &str) -> io::Result<Command> {
    let path = without_shims(&std::env::var_os("PATH").unwrap_or_default().into());
    let file = find_program(command.as_ref(), Some(path.os()), Path::new("."));
    let missing = || io::Error::new(io::ErrorKind::NotFound, "Slurm's own is not on PATH");
    file.map(Command::new).ok_or_else(missing)
}

pub fn ask_worker(action: JobAction) -> io::Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folder = std::env::split_paths(&path).find(|it| it.ends_with(SHIMS));
    let mut stream = UnixStream::connect(folder.unwrap_or_default().join(SOCKET))?;
    let request: ShimRequest =
        (Text::from(std::env::var_os("SCAVENGE_SCRATCH").unwrap_or_default()), action);
    stream.write_all(&rmp_serde::to_vec(&request).map_err(io::Error::other)?)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_exact(&mut [0])
}
