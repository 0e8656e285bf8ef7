//! Which variables belong to a scheduler's job, and so not to the tasks that it submits or runs.

use scavenge_common::environment::{
    DEVICE_LISTS, Environment, belongs_to_attempt, belongs_to_parent,
};

/// The variables of this process that the tasks it submits should inherit.
pub fn of_submitter(is_in_a_task: bool) -> Environment {
    let own = Environment::current(|name| {
        let is_the_parents = is_in_a_task && belongs_to_parent(name);
        !(belongs_to_node(name) || belongs_to_attempt(name) || is_the_parents)
    });
    own.without_what_a_worker_added()
}

/// Whether a task takes this variable from its worker.
pub fn belongs_to_node(name: &str) -> bool {
    let of_htcondor =
        ["ANCESTOR_", "Assigned", "CHIRP_", "JOB_", "MACHINE_AD", "SCRATCH_DIR", "SLOT"];
    ["SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_"].iter().any(|prefix| name.starts_with(prefix))
        || name
            .strip_prefix("_CONDOR_")
            .is_some_and(|rest| of_htcondor.iter().any(|it| rest.starts_with(it)))
        || ["TMPDIR", "HOSTNAME", "XDG_RUNTIME_DIR"].contains(&name)
        || DEVICE_LISTS.contains(&name)
}

/// Whether this variable describes the node or the job that a submitter happens to be in.
pub fn is_of_a_job(name: &str) -> bool {
    belongs_to_node(name) || ["PBS_JOB", "LSB_JOB"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether this variable makes a framework think that it owns the job and should start or join
/// its other ranks.
pub fn claims_the_job(name: &str) -> bool {
    const HIDDEN: [&str; 7] = [
        "SLURM_NTASKS",
        "SLURM_NPROCS",
        "SLURM_PROCID",
        "SLURM_LOCALID",
        "SLURM_NODEID",
        "SLURM_NTASKS_PER_NODE",
        "SLURM_GTIDS",
    ];
    HIDDEN.contains(&name) || name.starts_with("PMI_") || name.starts_with("PMIX_")
}
