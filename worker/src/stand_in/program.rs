//! What runs when a task calls one of the stand-ins.

use super::{PILOT, PROCESSES, Plea, SOCKET, step};
use scavenge_common::environment::{STAND_INS, without_stand_ins};
use scavenge_common::ids::JobId;
use scavenge_common::process::find_program;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::calls::{COMMANDS, Call, Wish, interpret};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

/// `None` unless this program was called by the name of one of Slurm's commands.
pub fn main() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let called = arguments.next()?;
    let command = COMMANDS.into_iter().find(|name| Path::new(&called).ends_with(name))?;
    let Err(error) = answer(command, arguments.collect()) else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "{command}: error: {error}");
    Some(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 1 }))
}

fn answer(command: &str, arguments: Vec<OsString>) -> io::Result<()> {
    let variable = |name: &str| std::env::var(name).ok();
    let pilot = variable(PILOT).filter(|id| variable("SLURM_JOB_ID").is_none_or(|it| it == *id));
    let processes = variable("SLURM_NTASKS").or(pilot.as_ref().and(variable(PROCESSES)));
    let variable = |name: &str| match name {
        "SLURM_NTASKS" => processes.clone(),
        other => variable(other),
    };
    let call = match pilot.and_then(|id| id.parse().ok()) {
        Some(job) => interpret(command, &arguments, JobId(job), variable),
        None => Call::Split { wish: None, for_slurm: Some(arguments) },
    };
    let (wish, for_slurm) = match call {
        Call::OneProcess(process) => return step::become_it(process),
        Call::Split { wish, for_slurm } => (wish, for_slurm),
    };
    match (wish, for_slurm) {
        (None | Some(Wish::Step), Some(arguments)) => {
            // `--setup` has no attempt to tell of its steps.
            let _ = wish.map(plead);
            let processes = processes.map(|count| ("SLURM_NTASKS", count));
            Err(real(command)?.args(arguments).envs(processes).exec())
        }
        (wish, for_slurm) => {
            // The other jobs first, as the wish may end this process.
            if let Some(arguments) = for_slurm {
                real(command)?.args(arguments).status()?;
            }
            wish.map_or(Ok(()), plead).map_err(|_| {
                io::Error::other(
                    "only a running task can end or requeue itself; --setup can exit 1",
                )
            })
        }
    }
}

fn real(command: &str) -> io::Result<Command> {
    let path = without_stand_ins(&std::env::var_os("PATH").unwrap_or_default().into());
    let file = find_program(command.as_ref(), Some(path.os()), Path::new("."));
    let missing = || io::Error::new(io::ErrorKind::NotFound, "Slurm's own is not on PATH");
    file.map(Command::new).ok_or_else(missing)
}

fn plead(wish: Wish) -> io::Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folder = std::env::split_paths(&path).find(|it| it.ends_with(STAND_INS));
    let mut stream = UnixStream::connect(folder.unwrap_or_default().join(SOCKET))?;
    let plea: Plea = (Text::from(std::env::var_os("SCAVENGE_SCRATCH").unwrap_or_default()), wish);
    rmp_serde::encode::write(&mut stream, &plea).map_err(io::Error::other)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_exact(&mut [0])
}
