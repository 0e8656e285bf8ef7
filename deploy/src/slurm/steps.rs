//! Recognising the processes of a job's steps.

use super::variables::JOB_ID;
use scavenge_common::environment::Environment;
use scavenge_common::ids::JobId;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

const STEP_ID: [&str; 2] = ["SLURM_STEP_ID", "SLURM_STEPID"];

/// Whether a process with these variables is in the job `pilot`, and not in a real job that one of
/// its tasks has submitted.
pub fn is_in(pilot: JobId, variables: &HashMap<OsString, OsString>) -> bool {
    let id = variables.get(OsStr::new(JOB_ID[0])).and_then(|id| id.to_str()?.parse().ok());
    id.map(JobId).is_some_and(|id| id == pilot || id.is_made_up())
}

/// Marks `variables` as a step's, which tells its process from the script's other processes.
pub fn mark(variables: &mut Environment, step: u32) {
    STEP_ID.iter().for_each(|name| variables.set(name, step.to_string()));
}

/// Whether a process with variables of these names is in a step.
pub fn is_marked<'a>(mut names: impl Iterator<Item = &'a OsString>) -> bool {
    names.any(|name| name == STEP_ID[0])
}

/// Whether this program starts real steps.
pub fn is_launcher(program: &Path) -> bool {
    program.ends_with("srun")
}
