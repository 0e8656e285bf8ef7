//! What runs when a task calls one of the shims.

use super::client::{ask_worker, real};
use super::{PILOT, PROCESSES, script, step};
use scavenge_deploy::slurm::calls::{self, COMMANDS, Call, interpret_in_task};
use scavenge_deploy::types::JobAction;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

/// Runs as a shim. `None` unless this program was called by the name of one of Slurm's commands.
pub fn main() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let called = arguments.next()?;
    let mut known = COMMANDS.into_iter().chain(calls::script::COMMANDS);
    let command = known.find(|name| Path::new(&called).ends_with(name))?;
    let Err(error) = answer(command, arguments.collect()) else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "{command}: error: {error}");
    Some(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 1 }))
}

fn answer(command: &str, arguments: Vec<OsString>) -> io::Result<()> {
    if let Some(job) = script::own_job() {
        let left = script::answer(&job, command, &arguments)?;
        return left.map_or(Ok(()), |call| make(command, call, job.pilot_variables()));
    }
    let variable = |name: &str| std::env::var(name).ok();
    let (call, variables) =
        interpret_in_task(command, arguments, variable(PILOT), variable(PROCESSES), variable);
    make(command, call, variables)
}

/// Carries out `call`. `variables` are for Slurm's own command.
fn make(command: &str, call: Call, variables: Vec<(&str, String)>) -> io::Result<()> {
    let (action, for_slurm) = match call {
        Call::OneProcess(process) => return step::exec(process),
        Call::Split { action, for_slurm } => (action, for_slurm),
    };
    match (action, for_slurm) {
        (action @ (None | Some(JobAction::Step)), Some(arguments)) => {
            // `--setup` has no attempt to tell of its steps.
            let _ = action.map(ask_worker);
            Err(real(command)?.args(arguments).envs(variables).exec())
        }
        (action, for_slurm) => {
            // Slurm is called for the other jobs first, as the job action may end this process.
            if let Some(arguments) = for_slurm {
                real(command)?.args(arguments).status()?;
            }
            action.map_or(Ok(()), ask_worker).map_err(|_| {
                io::Error::other(
                    "only a running task can end or requeue itself; --setup can exit 1",
                )
            })
        }
    }
}
