//! Recognising the processes of a job's steps.

use super::variables::JOB_ID;
use scavenge_common::environment::Environment;
use scavenge_common::ids::JobId;
use scavenge_common::text::Text;
use std::ffi::OsString;
use std::path::Path;

const STEP_ID: [&str; 2] = ["SLURM_STEP_ID", "SLURM_STEPID"];

/// A variable that every process in the steps of that job has, and its value.
pub fn mark_of_job(job: JobId) -> (Text, Text) {
    (JOB_ID[0].into(), job.to_string().into())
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
