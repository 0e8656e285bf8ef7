//! Whom a stand-in turns to: the task's worker, or Slurm.

use super::{Plea, SOCKET};
use scavenge_common::environment::{STAND_INS, without_stand_ins};
use scavenge_common::process::find_program;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::calls::Wish;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

pub fn real(command: &str) -> io::Result<Command> {
    let path = without_stand_ins(&std::env::var_os("PATH").unwrap_or_default().into());
    let file = find_program(command.as_ref(), Some(path.os()), Path::new("."));
    let missing = || io::Error::new(io::ErrorKind::NotFound, "Slurm's own is not on PATH");
    file.map(Command::new).ok_or_else(missing)
}

pub fn plead(wish: Wish) -> io::Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folder = std::env::split_paths(&path).find(|it| it.ends_with(STAND_INS));
    let mut stream = UnixStream::connect(folder.unwrap_or_default().join(SOCKET))?;
    let plea: Plea = (Text::from(std::env::var_os("SCAVENGE_SCRATCH").unwrap_or_default()), wish);
    stream.write_all(&rmp_serde::to_vec(&plea).map_err(io::Error::other)?)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_exact(&mut [0])
}
