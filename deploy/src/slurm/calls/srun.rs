//! Whether a call of `srun` starts one process, and what it asks for that one.

use crate::slurm::options::{gpus_asked, long_option, short_option};
use crate::slurm::pattern::JobFields;
use lexopt::{Arg, Parser, ValueExt};
use scavenge_common::environment::Environment;
use scavenge_common::ids::JobId;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

/// An option in none of these lists sends the step to Slurm: it may be a plugin's, such as one
/// that starts a container.
const FLAGS: &str = "contiguous disable-status exact exclusive immediate kill-on-bad-exit label \
    no-kill oom-kill-step overcommit overlap oversubscribe preserve-env propagate pty quiet \
    quit-on-interrupt resv-ports unbuffered verbose whole";
const VALUES: &str = "accel-bind account acctg-freq chdir comment constraint cores-per-socket \
    cpu-bind cpu_bind cpu-freq cpus-per-gpu cpus-per-task distribution error exclude export \
    gpu-bind gpu-freq gpus gpus-per-node gpus-per-task gres gres-flags hint input job-name jobid \
    mail-type mail-user mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi network nodelist nodes \
    ntasks ntasks-per-gpu ntasks-per-node open-mode output partition qos signal tasks-per-node \
    threads-per-core time time-min tmp wait";
const LETTERS: &str = "A:account c:cpus-per-task C:constraint D:chdir e:error E:preserve-env \
    G:gpus i:input I:immediate J:job-name k:no-kill K:kill-on-bad-exit l:label m:distribution \
    n:ntasks N:nodes o:output O:overcommit p:partition q:qos Q:quiet s:oversubscribe t:time \
    u:unbuffered v:verbose w:nodelist W:wait x:exclude X:disable-status";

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

pub(super) fn one_process(
    arguments: &[OsString],
    job: JobId,
    element: Option<(JobId, u64)>,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<OneProcess> {
    let (options, argv) = parse(arguments)?;
    let option = |name: &str| options.get(name).cloned();
    let for_each_gpu = || {
        let each: u32 = option("ntasks-per-gpu")?.parse().ok()?;
        Some(each.saturating_mul(variable("SLURM_GPUS_ON_NODE")?.parse().ok()?).to_string())
    };
    let processes = ["ntasks", "ntasks-per-node", "tasks-per-node"].into_iter().find_map(option);
    let processes = processes.or_else(for_each_gpu).or_else(|| variable("SLURM_NTASKS"));
    let is_one = |count: Option<String>| count.is_none_or(|it| it == "1" || it == "1-1");
    let is_elsewhere = option("jobid").is_some_and(|id| id != job.to_string());
    if !is_one(processes) || !is_one(option("nodes")) || is_elsewhere {
        return None;
    }

    let mut variables = Environment::default();
    for name in ["SLURM_NTASKS", "SLURM_NPROCS"] {
        variables.set(name, "1");
    }
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"] {
        variables.set(name, "0");
    }
    if let Some(cpus) = option("cpus-per-task") {
        variables.set("SLURM_CPUS_PER_TASK", cpus);
    }
    let exported = option("export").unwrap_or_default();
    variables
        .extend(&exported.split(',').filter_map(|it| Environment::split(it.as_ref())).collect());

    let name = option("job-name").or_else(|| variable("SLURM_JOB_NAME")).unwrap_or_default();
    let fields = JobFields { id: job, element, name: name.into() };
    let file = |stream| file_named(&option(stream)?, &fields, &variable);
    let output = file("output");
    let asked: Vec<String> = options.iter().map(|(name, it)| format!("--{name}={it}")).collect();
    Some(OneProcess {
        argv,
        folder: option("chdir").map(Into::into),
        variables,
        streams: [file("input"), output.clone(), file("error").or(output)],
        appends: option("open-mode").is_some_and(|mode| mode.starts_with(['a', 'A'])),
        gpus: if options.contains_key("overlap") { None } else { gpus_asked(&asked) },
    })
}

/// The last value of each option by its long name, and the command.
fn parse(arguments: &[OsString]) -> Option<(BTreeMap<&'static str, String>, Vec<OsString>)> {
    let (mut parser, mut options) = (Parser::from_args(arguments), BTreeMap::new());
    loop {
        let name = match parser.next().ok()?? {
            Arg::Value(program) => {
                let argv = [program].into_iter().chain(parser.raw_args().ok()?).collect();
                return Some((options, argv));
            }
            Arg::Short(letter) => short_option(letter, LETTERS)?,
            Arg::Long(typed) => long_option(typed, FLAGS.split(' ').chain(VALUES.split(' ')))?,
        };
        let value = match name {
            _ if VALUES.split(' ').any(|it| it == name) => parser.value().ok()?,
            "disable-status" | "label" | "overcommit" | "oversubscribe" | "preserve-env"
            | "quiet" | "unbuffered" | "verbose" => OsString::new(),
            _ => parser.optional_value().unwrap_or_default(),
        };
        options.insert(name, value.string().ok()?);
    }
}

/// The file that one of srun's patterns names for its first process. `None` leaves the stream be.
fn file_named(
    pattern: &str,
    job: &JobFields,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<PathBuf> {
    let [node, user] =
        ["SLURMD_NODENAME", "SLURM_JOB_USER"].map(|it| variable(it).unwrap_or_default());
    // A pilot's tasks share its job id, so the pid is the step number that tells their files apart.
    let step = Some(std::process::id());
    match pattern {
        "all" | "0" => None,
        "none" => Some("/dev/null".into()),
        _ => Some(job.file(pattern.as_bytes(), step, &node, &user).path().into()),
    }
}
