//! What a task means when it calls one of Slurm's commands.
//!
//! A task takes itself for a job, with an id that Slurm has never heard of. So a call about that
//! job is about the task or its pilot, and one about a real job is Slurm's to answer. Nothing here
//! runs a command.

mod ending;
mod one_process;
mod own_job;
mod real_step;
mod srun;

pub use one_process::OneProcess;
pub use own_job::{OwnJob, ScriptJob, Steps};
pub use real_step::{RealStep, located};

use super::options::value;
use super::sbatch::Line;
use crate::types::{JobAction, SignalScope};
use own_job::{ids_in, replacing_ids};
use scavenge_common::ids::JobId;
use scavenge_common::protocol::view::TaskState;
use std::ffi::OsString;

/// The Slurm commands whose calls a shim looks at.
pub const COMMANDS: [&str; 7] =
    ["srun", "sbatch", "scancel", "scontrol", "squeue", "sacct", "sstat"];

#[derive(Debug, PartialEq)]
pub enum Call {
    /// An `srun` of one process, which is run in the task's own seat.
    OneProcess(OneProcess),
    RealStep(RealStep),
    /// A job script's `sbatch`, which is a call of `scavenge sbatch`.
    Submit,
    Split(Split),
    /// A call of `scontrol show`. Slurm's answer to these arguments goes through
    /// [`OwnJob::rewrite_answer`].
    Show(Vec<OsString>),
    /// A call of `squeue` for these jobs of the pool. Each is shown as Slurm shows the pilot for
    /// these arguments.
    List(PoolJobs, Vec<OsString>),
    /// The call has no effect, for this reason.
    Ignored(&'static str),
}

/// The parts of a call, by who carries them out.
#[derive(Debug, Default, PartialEq)]
pub struct Split {
    /// The arguments for the real command, if anything is left for it.
    pub for_slurm: Option<Vec<OsString>>,
    pub cancelled: PoolJobs,
    /// What the task's worker should know or do.
    pub action: Option<JobAction>,
}

/// The jobs of the pool that a call names, if they are in one of its states.
#[derive(Debug, Default, PartialEq)]
pub struct PoolJobs {
    pub ids: Vec<String>,
    /// With no ids, all jobs of these names are meant.
    pub names: Vec<String>,
    /// Slurm's words for the states that the jobs must be in, or none for any.
    pub states: Vec<String>,
}

impl PoolJobs {
    pub fn includes(&self, state: TaskState) -> bool {
        let words = match state {
            TaskState::Waiting => ["PD", "PENDING", "ALL"],
            TaskState::Running => ["R", "RUNNING", "ALL"],
            _ => return false,
        };
        self.states.is_empty() || self.states.iter().any(|it| words.contains(&&*it.to_uppercase()))
    }
}

impl Call {
    pub fn for_slurm(arguments: Vec<OsString>) -> Self {
        Self::Split(Split { for_slurm: Some(arguments), ..Split::default() })
    }
}

/// Interprets a call made within `job`. `variable` looks into the caller's environment, and
/// `next_step` gives a new step its number.
pub fn interpret(
    job: &OwnJob,
    command: &str,
    arguments: &[OsString],
    variable: impl Fn(&str) -> Option<String>,
    next_step: impl FnOnce() -> u32,
) -> Call {
    let for_the_pilot = || job.with_pilots_id(arguments);
    let names_itself = ids_in(arguments).any(|id| job.is_own(&id));
    let verb = arguments.iter().find(|it| !it.as_encoded_bytes().starts_with(b"-"));
    let shows = verb.is_some_and(|it| it.to_string_lossy().to_lowercase().starts_with("sho"));
    let split = match command {
        "srun" => return step(job, arguments, variable, next_step()),
        "sbatch" => return sbatch(job, arguments),
        "squeue" => return squeue(job, arguments),
        "scontrol" if names_itself && shows => return Call::Show(for_the_pilot()),
        "scontrol" => ending::scontrol(arguments, job),
        "scancel" => ending::scancel(arguments, job),
        _ => return Call::for_slurm(for_the_pilot()),
    };
    match split {
        Some(split) => Call::Split(split),
        None if names_itself && job.script.is_some() => {
            Call::Ignored("this job is a task of scavenge's, so that has no effect")
        }
        None => Call::for_slurm(for_the_pilot()),
    }
}

fn step(
    job: &OwnJob,
    arguments: &[OsString],
    variable: impl Fn(&str) -> Option<String>,
    number: u32,
) -> Call {
    let parts = arguments.split(|word| word == ":").map(srun::Srun::parse);
    let Some(parts) = parts.collect::<Option<Vec<_>>>() else {
        return Call::for_slurm(arguments.to_vec());
    };
    let own = match &parts[..] {
        [only] => one_process::of(only, job, number, &variable),
        _ => None,
    };
    own.map_or_else(
        || Call::RealStep(RealStep::new(parts, job, number, &variable)),
        Call::OneProcess,
    )
}

fn sbatch(job: &OwnJob, arguments: &[OsString]) -> Call {
    let Ok(mut line) = Line::parse(arguments, &[]) else {
        return Call::for_slurm(arguments.to_vec());
    };
    if job.script.is_some() && !["help", "usage", "version"].iter().any(|it| line.has(it)) {
        return Call::Submit;
    }
    let awaited = line.value("dependency").map(|it| OsString::from(it.os())).unwrap_or_default();
    let for_the_pilot = job.with_pilots_id(std::slice::from_ref(&awaited)).remove(0);
    if for_the_pilot == awaited {
        return Call::for_slurm(arguments.to_vec());
    }
    // Slurm cannot wait for a task, but its pilot ends no sooner.
    line.options.retain(|(name, _)| name != "dependency");
    line.options.push(("dependency".into(), Some(for_the_pilot.into())));
    let words = [line.words(|_| true), vec!["--".into()], line.rest].concat();
    Call::for_slurm(words.iter().map(|word| word.os().into()).collect())
}

fn squeue(job: &OwnJob, arguments: &[OsString]) -> Call {
    let is_the_pools = |id: &str| JobId::with_index(id).is_some_and(|it| it.0.is_made_up());
    let ids = Vec::from_iter(ids_in(arguments).filter(|id| is_the_pools(id)));
    let Some(pilot) = job.pilot.filter(|_| !ids.is_empty()) else {
        return Call::for_slurm(arguments.to_vec());
    };
    let words = Vec::from_iter(arguments.iter().map(|it| it.to_string_lossy().into_owned()));
    let states = value(&words, "--states", "-t").or_else(|| value(&words, "--state", ""));
    let states = Vec::from_iter(states.iter().flat_map(|it| it.split(',')).map(String::from));
    let mut for_the_pilot = replacing_ids(arguments, is_the_pools, pilot);
    // Of two such options squeue takes the last, and the pilot must pass whatever was asked.
    for_the_pilot.extend((!states.is_empty()).then(|| "--states=RUNNING".into()));
    Call::List(PoolJobs { ids, states, names: Vec::new() }, for_the_pilot)
}

#[cfg(test)]
mod tests;
