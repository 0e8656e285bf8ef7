//! What a job's options ask of Slurm, and so of each pilot that runs such jobs one after another.

use super::Line;
use crate::slurm::options::gpus_asked;
use scavenge_common::environment::Environment;
use scavenge_common::problem::Problem;
use scavenge_common::process::parse_signal;
use scavenge_common::quantity::parse_time;
use scavenge_common::spec::JobSignal;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use std::time::Duration;

/// The options that are about each task, or about the submission. All others go to the pilots.
const NOT_FOR_PILOTS: &str = "array begin chdir dependency error export get-user-env ignore-pbs \
    input job-name kill-on-invalid-dep mail-type mail-user no-requeue nodes open-mode output \
    parsable quiet requeue signal test-only time verbose wait wrap";
const IMPOSSIBLE: [(&str, &str, &str); 10] = [
    ("redo", "each call is a new job", "leave it out"),
    ("keep-done", "each call is a new job", "`scavenge retry ID` runs only what has failed"),
    ("hold", "a task cannot be held", "submit it when it should start"),
    ("uid", "a pool is one user's", "submit it as that user"),
    ("gid", "a pool is one user's", "run `newgrp` first"),
    ("export-file", "scavenge does not read such a file", "use --export"),
    ("container", "it would hold the pilot, not the task", "start the container in the script"),
    ("container-image", "it would hold the pilot, not the task", "give it to srun in the script"),
    ("bb", "a burst buffer would be each pilot's", "submit it with sbatch itself"),
    ("bbf", "a burst buffer would be each pilot's", "submit it with sbatch itself"),
];
/// Slurm's default lead, in seconds, for a `--signal` that gives no time.
const USUAL_LEAD: u64 = 60;

#[derive(Debug)]
pub struct Resources {
    /// The sbatch arguments for the pilots, without a time limit.
    pub for_pilots: Vec<String>,
    pub gpus: Option<u32>,
    pub cpus: u32,
    pub time: Option<Duration>,
    pub signal: Option<JobSignal>,
    /// The variables that sbatch would set, and that a worker hides or may lack.
    pub variables: Environment,
}

impl Resources {
    pub fn of(line: &Line) -> Result<Self, Problem> {
        refuse_the_impossible(line)?;
        let number = |name| line.value(name).map(|it| count(name, it)).transpose();
        let (per_node, cpus) = (number("ntasks-per-node")?, number("cpus-per-task")?);
        let processes = number("ntasks")?.or(per_node);
        let words = line.words(|name| !NOT_FOR_PILOTS.split(' ').any(|it| it == name));
        let mut for_pilots = Vec::from_iter(words.iter().map(|it| it.lossy().into_owned()));
        let mut gpus = gpus_asked(&for_pilots).filter(|count| *count > 0);
        if let Some(count) = processes
            && line.has("gpus-per-task")
            && !(line.has("gpus") || line.has("gpus-per-node"))
        {
            gpus = gpus.map(|each| each.saturating_mul(count));
        }
        // Slurm may spread several processes, or the GPUs of `--gpus`, over several nodes.
        if processes > Some(1) || line.has("gpus") || line.has("ntasks-per-gpu") {
            for_pilots.push("--nodes=1".into());
        }
        let variables = [
            ("SLURM_NTASKS", processes),
            ("SLURM_NPROCS", processes),
            ("SLURM_NTASKS_PER_NODE", per_node),
            ("SLURM_CPUS_PER_TASK", cpus),
        ];
        let set =
            |(name, count): (&str, Option<u32>)| Some((name.into(), count?.to_string().into()));
        Ok(Self {
            for_pilots,
            gpus,
            cpus: cpus.unwrap_or(1).saturating_mul(processes.unwrap_or(1)),
            time: line.value("time").map(|it| time(&it.lossy())).transpose()?.flatten(),
            signal: line.value("signal").map(|it| signal(&it.lossy())).transpose()?,
            variables: variables.into_iter().filter_map(set).collect(),
        })
    }
}

fn refuse_the_impossible(line: &Line) -> Result<(), Problem> {
    let refuse = |option: &str, reason: &str, hint: &str| {
        Err(Problem::usage(format!("--{option} cannot work here: {reason}"), hint))
    };
    if let Some((name, reason, hint)) = IMPOSSIBLE.into_iter().find(|it| line.has(it.0)) {
        return refuse(name, reason, hint);
    } else if line.value("begin").is_some_and(|it| it.bytes() != b"now") {
        return refuse("begin", "a task cannot wait for a time", "submit it when it should start");
    }
    match line.value("nodes").map(Text::lossy) {
        Some(nodes) if nodes.split('-').next() != Some("1") => refuse(
            &format!("nodes={nodes}"),
            "a job script runs on one node",
            "for DDP across nodes use `scavenge run --gang N`, and for MPI use sbatch itself",
        ),
        _ => Ok(()),
    }
}

fn count(name: &str, text: &Text) -> Result<u32, Problem> {
    let bad = || Problem::usage(format!("cannot read --{name}={text}"), "give a number from 1 up");
    text.lossy().parse().ok().filter(|count| *count > 0).ok_or_else(bad)
}

/// Parses `--time`. `None` means no limit.
fn time(text: &str) -> Result<Option<Duration>, Problem> {
    // sbatch takes `1-` for a day.
    let whole = if text.ends_with('-') { format!("{text}0") } else { text.to_owned() };
    let is_endless = ["unlimited", "infinite", "-1"].contains(&&*text.to_lowercase())
        || (text.contains('0') && text.chars().all(|it| "0:-".contains(it)));
    match parse_time(&whole) {
        None if !is_endless => Err(Problem::usage(
            format!("cannot read --time={text}"),
            "write minutes, or a time as in 4:00:00 or 2-12:00:00",
        )),
        limit => Ok(limit.map(|it| it.min(scavenge_common::quantity::LONGEST))),
    }
}

/// Parses `--signal`, which is written `[R][B]:SIGNAL[@SECONDS]`.
fn signal(text: &str) -> Result<JobSignal, Problem> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (name, lead) = rest.split_once('@').map_or((rest, None), |(name, it)| (name, Some(it)));
    let lead = lead.map_or(Some(USUAL_LEAD), |it| it.parse::<u16>().ok().map(u64::from));
    match parse_signal(name).zip(lead) {
        Some((signal, lead)) if flags.chars().all(|it| "RBrb".contains(it)) => Ok(JobSignal {
            number: signal as i32,
            is_for_the_shell: flags.contains(['B', 'b']),
            lead: seconds(lead),
        }),
        _ => Err(Problem::usage(
            format!("cannot read --signal={text}"),
            "write it as in USR1@90, or B:USR1@90 for the script's own shell",
        )),
    }
}
