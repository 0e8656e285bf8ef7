//! The variables through which Slurm tells a job about itself.

use crate::variables::claims_the_job;
use scavenge_common::environment::{DEVICE_LISTS, Environment};
use scavenge_common::text::Text;
use std::collections::BTreeSet;

pub const JOB_ID: [&str; 2] = ["SLURM_JOB_ID", "SLURM_JOBID"];
/// The prefix of the variables that only the elements of an array have.
pub const ARRAY_PREFIX: &str = "SLURM_ARRAY_";
pub(super) const JOB_NAME: &str = "SLURM_JOB_NAME";
/// The variable that makes `srun` append to its files.
pub(super) const OPEN_MODE: &str = "SLURM_OPEN_MODE";
pub const PROCESS_COUNT: &str = "SLURM_NTASKS";
pub const ARRAY_INDEX: &str = "SLURM_ARRAY_TASK_ID";
pub(super) const ARRAY_ID: &str = "SLURM_ARRAY_JOB_ID";
const ARRAY_STEP: &str = "SLURM_ARRAY_TASK_STEP";
const SUBMIT_DIR: &str = "SLURM_SUBMIT_DIR";

/// Gives a task its own `folder` and `cpus` in place of its pilot's.
pub fn describe_task(variables: &mut Environment, folder: &Text, cpus: Option<u32>) {
    variables.set(SUBMIT_DIR, folder.clone());
    variables.remove(OPEN_MODE);
    if let Some(cpus) = cpus {
        for name in ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"] {
            variables.set(name, cpus.to_string());
        }
    }
}

/// Sets the variables that say where `sbatch` was called.
pub fn describe_submission(variables: &mut Environment, folder: Text, host: String) {
    variables.set(SUBMIT_DIR, folder);
    variables.set("SLURM_SUBMIT_HOST", host);
}

/// The variables that a job script takes just as its pilot has them, if it has that to itself.
pub fn is_of_the_allocation(name: &str) -> bool {
    claims_the_job(name)
        || DEVICE_LISTS.contains(&name)
        || of_gpus(&[]).iter().any(|it| it.0 == name)
}

pub fn is_slurms(name: &str) -> bool {
    ["SLURM_", "SRUN_"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether this process is in a step of a job.
pub fn is_in_a_step() -> bool {
    super::job::is_in_a_step()
}

/// The variables for Slurm that the user has set. `given` are those that the calling job script did
/// not set itself. In a step or a real job, the user's cannot be told from the job's own.
pub fn of_the_user(given: Option<&BTreeSet<String>>) -> Environment {
    let is_known = given.map_or(std::env::var_os(JOB_ID[0]).is_none(), |_| !is_in_a_step());
    Environment::current(|name| {
        is_known && is_slurms(name) && given.is_none_or(|it| !it.contains(name))
    })
}

/// The variables of a job that has the GPUs with these names.
pub fn of_gpus(names: &[&str]) -> [(&'static str, String); 2] {
    [("SLURM_JOB_GPUS", names.join(",")), ("SLURM_GPUS_ON_NODE", names.len().to_string())]
}

/// The variables that tell each element of an array about the whole array.
pub fn of_array(indices: &BTreeSet<u64>, step: Text) -> Environment {
    let mut variables = Environment::default();
    let ends = [("MIN", indices.first().copied()), ("MAX", indices.last().copied())];
    for (name, number) in ends.into_iter().chain([("COUNT", Some(indices.len() as u64))]) {
        variables.set(&format!("{ARRAY_PREFIX}TASK_{name}"), number.unwrap_or(0).to_string());
    }
    variables.set(ARRAY_STEP, step);
    variables
}
