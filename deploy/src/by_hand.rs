//! Jobs of schedulers to which people submit workers themselves: PBS, LSF and Grid Engine.

use crate::running::variable;
use crate::types::{Gpus, Job};
use nix::sys::signal::Signal::{self, SIGUSR1, SIGUSR2, SIGXCPU};
use scavenge_common::ids::JobId;

/// Grid Engine sends these signals before a suspension, a kill and a limit. LSF sends SIGUSR2 at
/// its run limit.
const WARNINGS: &[Signal] = &[SIGUSR1, SIGUSR2, SIGXCPU];

pub(crate) fn current_job() -> Option<Job> {
    job_with(variable)
}

fn job_with(variable: impl Fn(&str) -> Option<String>) -> Option<Job> {
    let of_grid_engine = || variable("SGE_JOB_SPOOL_DIR").and(variable("JOB_ID"));
    let id = variable("PBS_JOBID").or_else(|| variable("LSB_JOBID")).or_else(of_grid_engine)?;
    let number = id.split(|it: char| !it.is_ascii_digit()).next().and_then(|it| it.parse().ok());
    let counts = ["NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC", "NSLOTS"];
    // Some Grid Engines name a job's GPUs, and leave CUDA's variable to its script or its login.
    let visible = variable("CUDA_VISIBLE_DEVICES").map(|list| list.split(',').count());
    let named = variable("SGE_HGR_gpu").filter(|list| visible != Some(list.split(' ').count()));
    Some(Job {
        cpus: counts.into_iter().find_map(|name| variable(name)?.parse().ok()),
        gpus: named
            .map_or(Gpus::Visible, |list| Gpus::Named(list.replace("gpu", "").replace(' ', ","))),
        warnings: WARNINGS,
        ..Job::plain(JobId(number.unwrap_or(0)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(variables: &str) -> Option<(u64, Option<u32>, Gpus)> {
        let value = |name: &str| {
            variables.split(';').find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
        };
        job_with(|name| value(name).map(String::from)).map(|it| (it.id.0, it.cpus, it.gpus))
    }

    #[test]
    fn each_is_known_by_its_own_variables() {
        assert_eq!(job("PBS_JOBID=71[3].head;NCPUS=4"), Some((71, Some(4), Gpus::Visible)));
        assert_eq!(job("LSB_JOBID=8"), Some((8, None, Gpus::Visible)));
        let grid = job("JOB_ID=9;SGE_JOB_SPOOL_DIR=/s;NSLOTS=2;SGE_HGR_gpu=1 3");
        assert_eq!(grid, Some((9, Some(2), Gpus::Named("1,3".into()))));
        let inherits =
            job("JOB_ID=9;SGE_JOB_SPOOL_DIR=/s;SGE_HGR_gpu=gpu1;CUDA_VISIBLE_DEVICES=0,1");
        assert_eq!(inherits, Some((9, None, Gpus::Named("1".into()))));
        assert_eq!(job("JOB_ID=9"), None);
    }
}
