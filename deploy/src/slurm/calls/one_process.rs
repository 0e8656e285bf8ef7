//! Whether a call of `srun` is run in its task's own seat, and what it asks for there.

use super::srun::Srun;
use super::{OwnJob, Steps};
use crate::slurm::options::gpus_asked;
use crate::slurm::pattern::JobFields;
use crate::slurm::steps;
use scavenge_common::environment::Environment;
use std::ffi::OsString;
use std::path::PathBuf;

/// The options of which only Slurm gives the whole effect.
const NOT_PLAIN: [&str; 7] = ["exact", "exclusive", "immediate", "label", "mpi", "pty", "time"];

#[derive(Debug, Default, PartialEq)]
pub struct OneProcess {
    pub argv: Vec<OsString>,
    pub folder: Option<PathBuf>,
    /// The variables that Slurm gives a step's process, and those of `--export`.
    pub variables: Environment,
    /// The files for the process's standard input, output and error.
    pub streams: [Option<PathBuf>; 3],
    pub appends: bool,
    /// How many GPUs the step asks for, if it is to have them to itself.
    pub gpus: Option<u32>,
}

/// The process of the step with this `number`. `None` if the step goes to Slurm.
pub(super) fn of(
    srun: &Srun,
    job: &OwnJob,
    number: u32,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<OneProcess> {
    is_in_its_own_seat(srun, job, &variable).then_some(())?;
    let mut variables = Environment::default();
    for name in ["SLURM_NTASKS", "SLURM_NPROCS"] {
        variables.set(name, "1");
    }
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"] {
        variables.set(name, "0");
    }
    if let Some(cpus) = srun.value("cpus-per-task") {
        variables.set("SLURM_CPUS_PER_TASK", cpus);
    }
    if job.script.is_some() {
        steps::mark(&mut variables, number);
    }
    let exported = srun.value("export").unwrap_or_default();
    variables
        .extend(&exported.split(',').filter_map(|it| Environment::split(it.as_ref())).collect());

    let fields = job.fields(srun.value("job-name"), &variable);
    let file = |stream| file_named(&srun.value(stream)?, &fields, number, &variable);
    let output = file("output");
    let word = |(name, _): &(String, _)| Some(format!("--{name}={}", srun.value(name)?));
    let asked = Vec::from_iter(srun.options.iter().filter_map(word));
    Some(OneProcess {
        argv: srun.argv.clone(),
        folder: srun.value("chdir").map(Into::into),
        variables,
        streams: [file("input"), output.clone(), file("error").or(output)],
        appends: srun.value("open-mode").is_some_and(|mode| mode.starts_with(['a', 'A'])),
        gpus: if srun.has("overlap") { None } else { gpus_asked(&asked) },
    })
}

fn is_in_its_own_seat(
    srun: &Srun,
    job: &OwnJob,
    variable: impl Fn(&str) -> Option<String>,
) -> bool {
    let for_each_gpu = || {
        let each = srun.value("ntasks-per-gpu").or_else(|| variable("SLURM_NTASKS_PER_GPU"))?;
        let gpus: u32 = variable("SLURM_GPUS_ON_NODE")?.parse().ok()?;
        Some(gpus.saturating_mul(each.parse().ok()?).to_string())
    };
    let of_the_job = for_each_gpu().or_else(|| variable("SLURM_NTASKS"));
    let own = ["ntasks", "ntasks-per-node", "tasks-per-node"].iter().find_map(|it| srun.value(it));
    let is_one = |count: Option<String>| count.is_none_or(|it| it == "1" || it == "1-1");
    let is_plain = !NOT_PLAIN.iter().any(|it| srun.has(it))
        && srun.value("export").is_none_or(|it| it.to_uppercase().starts_with("ALL"));
    let may_be = match job.script.as_ref().map_or(Steps::OfSeveralProcesses, |it| it.steps) {
        Steps::All => false,
        Steps::AllButAPlainOne => is_plain && is_one(of_the_job.clone()),
        Steps::OfSeveralProcesses => true,
    };
    may_be
        && srun.needs_no_slurm()
        && is_one(own.or(of_the_job))
        && is_one(srun.value("nodes"))
        && srun.value("jobid").is_none_or(|id| job.is_own(&id))
}

/// The file that one of srun's patterns names for its first process. `None` leaves the stream be.
fn file_named(
    pattern: &str,
    job: &JobFields,
    step: u32,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<PathBuf> {
    let [node, user] =
        ["SLURMD_NODENAME", "SLURM_JOB_USER"].map(|it| variable(it).unwrap_or_default());
    match pattern {
        "all" | "0" => None,
        "none" => Some("/dev/null".into()),
        _ => Some(job.file(pattern.as_bytes(), Some(step), &node, &user).path().into()),
    }
}
