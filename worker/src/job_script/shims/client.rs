//! How a shim reaches the task's worker, or Slurm's real command.

use super::{SOCKET, ShimRequest};
use scavenge_common::environment::{SHIMS, without_shims};
use scavenge_common::process::find_program;
use scavenge_common::text::Text;
use scavenge_deploy::types::JobAction;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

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
