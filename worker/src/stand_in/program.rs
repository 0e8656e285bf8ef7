//! What runs when a task calls one of the stand-ins.

use super::plea::{plead, real};
use super::{PILOT, PROCESSES, script, step};
use scavenge_common::ids::JobId;
use scavenge_deploy::slurm::calls::{self, COMMANDS, Call, Wish, interpret};
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

/// `None` unless this program was called by the name of one of Slurm's commands.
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
        let pilot = job
            .pilot
            .iter()
            .flat_map(|id| ["SLURM_JOB_ID", "SLURM_JOBID"].map(|it| (it, id.to_string())));
        let left = script::answer(&job, command, &arguments)?;
        return left.map_or(Ok(()), |call| make(command, call, pilot.collect()));
    }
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
    make(command, call, Vec::from_iter(processes.map(|count| ("SLURM_NTASKS", count))))
}

/// `variables` are for Slurm's own command.
fn make(command: &str, call: Call, variables: Vec<(&str, String)>) -> io::Result<()> {
    let (wish, for_slurm) = match call {
        Call::OneProcess(process) => return step::become_it(process),
        Call::Split { wish, for_slurm } => (wish, for_slurm),
    };
    match (wish, for_slurm) {
        (wish @ (None | Some(Wish::Step)), Some(arguments)) => {
            // `--setup` has no attempt to tell of its steps.
            let _ = wish.map(plead);
            Err(real(command)?.args(arguments).envs(variables).exec())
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
