//! What runs when a task calls one of the shims.

use super::client::{ask_worker, own_job, real, scavenge, variable};
use super::{AS_SBATCH, PROCESSES, pool_jobs, step};
use scavenge_deploy::slurm::calls::{COMMANDS, Call, OwnJob, PoolJobs, Split, interpret};
use scavenge_deploy::slurm::variables;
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
    let command = COMMANDS.into_iter().find(|name| Path::new(&called).ends_with(name))?;
    let Err(error) = answer(command, arguments.collect()) else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "{command}: error: {error}");
    Some(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 1 }))
}

fn answer(command: &str, arguments: Vec<OsString>) -> io::Result<()> {
    let Some(job) = own_job() else { return Err(real(command)?.args(arguments).exec()) };
    // A task is not told how many processes its pilot's steps have, but `srun` must know.
    let processes = variable(PROCESSES).filter(|_| job.script.is_none());
    let processes = variable(variables::PROCESS_COUNT).or(processes);
    let seen = |name: &str| match name {
        variables::PROCESS_COUNT => processes.clone(),
        other => variable(other),
    };
    match interpret(&job, command, &arguments, seen, || step::next_number(&job)) {
        Call::OneProcess(process) => {
            if job.script.is_some() {
                let _ = ask_worker(JobAction::OwnStep);
            }
            step::exec(process)
        }
        Call::RealStep(step) => {
            let arguments = step.arguments(step::keep)?;
            // `--setup` has no attempt to tell of its steps.
            let _ = ask_worker(JobAction::Step);
            Err(real(command)?.args(arguments).envs(job.pilot_variables(processes)).exec())
        }
        Call::Submit => Err(scavenge(command).arg(format!("--{AS_SBATCH}")).args(arguments).exec()),
        Call::Split(split) => carry_out(command, &job, split),
        Call::Show(arguments) => pool_jobs::show(&job, &arguments),
        Call::List(jobs, arguments) => pool_jobs::list(&job, &jobs, &arguments),
        Call::Ignored(reason) => writeln!(io::stderr(), "{command}: {reason}"),
    }
}

/// The action for the task's own job comes last, as it may end this process.
fn carry_out(command: &str, job: &OwnJob, split: Split) -> io::Result<()> {
    let Split { for_slurm, cancelled, action } = split;
    if let Some(arguments) = for_slurm {
        let mut real = real(command)?;
        real.args(arguments).envs(job.pilot_variables(None));
        if cancelled == PoolJobs::default() && action.is_none() {
            return Err(real.exec());
        }
        real.status()?;
    }
    pool_jobs::cancel(job, &cancelled)?;
    action.map_or(Ok(()), ask_worker).map_err(|_| {
        io::Error::other("only a running task can end or requeue itself; --setup can exit 1")
    })
}
