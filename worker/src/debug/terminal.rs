//! Running a command on this process's own terminal.

use crate::keeper::{Command, descendants_of};
use crate::recorder::Recorder;
use nix::sys::resource::setrlimit;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep_until;

/// Returns the command's exit code.
#[allow(unsafe_code)]
pub async fn run(command: &Command, recorder: &mut Recorder) -> anyhow::Result<u8> {
    let Command { argv, environment, folder, .. } = command;
    let (mask, ulimits) = (command.umask, command.ulimits.clone());
    let (program, arguments) =
        argv.split_first().ok_or_else(|| anyhow::anyhow!("the command is empty"))?;
    let mut child = tokio::process::Command::new(program.os());
    child.args(arguments.iter().map(Text::os)).current_dir(folder.path());
    child.env_clear().envs(environment.iter().map(|(name, value)| (name.os(), value.os())));
    // SAFETY: the closure makes only system calls.
    unsafe {
        child.pre_exec(move || {
            mask.into_iter().for_each(|bits| _ = umask(Mode::from_bits_truncate(bits)));
            Ok(ulimits
                .iter()
                .try_for_each(|&(it, soft, hard)| setrlimit(it.resource(), soft, hard))?)
        });
    }
    // Ctrl-C and Ctrl-\ reach the command from the terminal, and a debugger outlives them.
    let _heard = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
    let (mut ended, mut hung_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut child = child.spawn().map_err(|error| {
        Problem::usage(
            format!("cannot start {program} in {folder}: {error}"),
            "check its spelling, or try a compute node, with `srun --pty scavenge debug`",
        )
    })?;
    loop {
        let passed_on = tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8);
            }
            () = sleep_until(recorder.deadline().unwrap_or_else(Instant::now).into()) => {
                recorder.look(Some(|| descendants_of(Pid::this().as_raw())));
                continue;
            }
            _ = ended.recv() => Signal::SIGTERM,
            _ = hung_up.recv() => Signal::SIGHUP,
        };
        child
            .id()
            .into_iter()
            .for_each(|pid| _ = kill(Pid::from_raw(pid.cast_signed()), passed_on));
    }
}
