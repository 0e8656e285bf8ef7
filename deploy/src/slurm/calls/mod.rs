//! What a task means when it calls one of Slurm's commands.
//!
//! A task takes its pilot's job for its own. So a call about that job is about the task, and any
//! other is Slurm's to answer. Nothing here runs a command.

mod own_job;
pub mod script;
mod srun;

pub use srun::OneProcess;

use crate::types::{After, JobAction, SignalScope};
use scavenge_common::ids::JobId;
use std::ffi::OsString;

/// The Slurm commands whose calls a shim looks at.
pub const COMMANDS: [&str; 3] = ["srun", "scancel", "scontrol"];

#[derive(Debug, PartialEq)]
pub enum Call {
    /// An `srun` of one process, which is run in the task's own seat.
    OneProcess(OneProcess),
    Split {
        /// What the task's worker should know or do.
        action: Option<JobAction>,
        /// The arguments for the real command, if anything is left for it.
        for_slurm: Option<Vec<OsString>>,
    },
}

/// Interprets a call from a task that is not a job script. `pilot` is the pilot's job id, and
/// `processes` is how many its steps have. Also returns the variables for the real command.
pub fn interpret_in_task(
    command: &str,
    arguments: Vec<OsString>,
    pilot: Option<String>,
    processes: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> (Call, Vec<(&'static str, String)>) {
    // A job that the task has submitted inherits its variables, but is not the pilot.
    let pilot = pilot.filter(|id| variable("SLURM_JOB_ID").is_none_or(|it| it == *id));
    let processes = variable("SLURM_NTASKS").or(pilot.as_ref().and(processes));
    let variable = |name: &str| match name {
        "SLURM_NTASKS" => processes.clone(),
        other => variable(other),
    };
    let call = match pilot.and_then(|id| id.parse().ok()) {
        Some(job) => interpret(command, &arguments, JobId(job), variable),
        None => Call::Split { action: None, for_slurm: Some(arguments) },
    };
    (call, Vec::from_iter(processes.map(|count| ("SLURM_NTASKS", count))))
}

/// Interprets a call made within `job`. `variable` looks into the caller's environment.
fn interpret(
    command: &str,
    arguments: &[OsString],
    job: JobId,
    variable: impl Fn(&str) -> Option<String>,
) -> Call {
    let untouched = |action| Call::Split { action, for_slurm: Some(arguments.to_vec()) };
    match command {
        "srun" => match srun::one_process(arguments, job, None, variable) {
            Some(process) => Call::OneProcess(process),
            None => untouched(Some(JobAction::Step)),
        },
        "scancel" => own_job::scancel(arguments, job).unwrap_or_else(|| untouched(None)),
        "scontrol" => own_job::scontrol(arguments, job).unwrap_or_else(|| untouched(None)),
        _ => untouched(None),
    }
}

#[cfg(test)]
mod tests;
