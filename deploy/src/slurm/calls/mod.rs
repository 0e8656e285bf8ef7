//! What a task means when it calls one of Slurm's commands.
//!
//! A task takes its pilot's job for its own. So a call about that job is about the task, and any
//! other is Slurm's to answer. Nothing here runs a command.

mod own_job;
pub mod script;
mod srun;

pub use srun::OneProcess;

use scavenge_common::ids::JobId;
use scavenge_common::script::Sequel;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// The commands whose calls are looked at.
pub const COMMANDS: [&str; 3] = ["srun", "scancel", "scontrol"];

#[derive(Debug, PartialEq)]
pub enum Call {
    /// To be run in the task's own seat.
    OneProcess(OneProcess),
    Split {
        /// What the task's worker should know or do.
        wish: Option<Wish>,
        /// The arguments for the real command, if anything is left for it.
        for_slurm: Option<Vec<OsString>>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    Cancel,
    Requeue,
    Signal(i32, Reach),
    /// It is starting a real step, which Slurm signals directly.
    Step,
    /// A job script is starting a step in its own seat.
    OwnStep,
    /// A job script has submitted itself, to start after an end of this kind.
    Resubmit(Box<Sequel>, After),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum After {
    Any,
    Success,
    Failure,
}

/// Which of a task's processes a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reach {
    /// The command's own, which stands for the batch shell.
    Top,
    /// Those that catch it, which stand for the steps.
    Catchers,
    /// What a job script has started with `srun`.
    Steps,
    All,
}

/// `variable` looks into the caller's environment.
pub fn interpret(
    command: &str,
    arguments: &[OsString],
    job: JobId,
    variable: impl Fn(&str) -> Option<String>,
) -> Call {
    let untouched = |wish| Call::Split { wish, for_slurm: Some(arguments.to_vec()) };
    match command {
        "srun" => match srun::one_process(arguments, job, None, variable) {
            Some(process) => Call::OneProcess(process),
            None => untouched(Some(Wish::Step)),
        },
        "scancel" => own_job::scancel(arguments, job).unwrap_or_else(|| untouched(None)),
        "scontrol" => own_job::scontrol(arguments, job).unwrap_or_else(|| untouched(None)),
        _ => untouched(None),
    }
}

#[cfg(test)]
mod tests;
