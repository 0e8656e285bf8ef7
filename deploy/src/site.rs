//! How a site has set Slurm up, and one job that tries it out.

use crate::answers::{self, Refusal};
use crate::commands::{command, log_option, run};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::JobId;
use scavenge_common::inheritance::Ulimit;
use scavenge_common::text::Text;
use std::collections::BTreeMap;
use std::path::Path;

/// Names and values, as `scontrol` prints them.
#[derive(Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Empty if it is not set.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn parse<'a>(pairs: impl Iterator<Item = &'a str>) -> Self {
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect())
    }
}

/// Those of a submitter's `ulimit`s that `sbatch` passes on to a job at a site with these settings.
pub fn propagated(configuration: &Settings) -> Vec<Ulimit> {
    let lists = |setting: &str, limit: Ulimit| {
        let name = match limit {
            Ulimit::AddressSpace => "AS",
            Ulimit::Core => "CORE",
            Ulimit::CpuTime => "CPU",
            Ulimit::Data => "DATA",
            Ulimit::FileSize => "FSIZE",
            Ulimit::LockedMemory => "MEMLOCK",
            Ulimit::OpenFiles => "NOFILE",
            Ulimit::Processes => "NPROC",
            Ulimit::Stack => "STACK",
        };
        let mut listed = configuration.get(setting).split(',').map(str::trim);
        listed.any(|it| it == "ALL" || it.trim_start_matches("RLIMIT_") == name)
    };
    let is_passed_on = |limit: &Ulimit| match configuration.get("PropagateResourceLimitsExcept") {
        "" | "(null)" => lists("PropagateResourceLimits", *limit),
        _ => !lists("PropagateResourceLimitsExcept", *limit),
    };
    Ulimit::ALL.into_iter().filter(is_passed_on).collect()
}

async fn show(what: &[&str]) -> Result<String, String> {
    let mut scontrol = command("scontrol");
    scontrol.args(what);
    run(scontrol, b"").await
}

pub async fn configuration() -> Result<Settings, String> {
    Ok(Settings::parse(show(&["show", "config"]).await?.lines()))
}

pub async fn partitions() -> Result<Vec<Settings>, String> {
    let lines = show(&["--oneliner", "show", "partition"]).await?;
    Ok(lines.lines().map(|line| Settings::parse(line.split(' '))).collect())
}

/// Submits a job like a pilot that runs `words` instead, and prints to `JOB.log` in `folder`.
pub async fn submit_probe(
    spec: &FleetSpec,
    words: &[Text],
    folder: &Path,
) -> Result<JobId, Refusal> {
    let mut sbatch = command("sbatch");
    // Of two limits sbatch takes the last, and a short job starts sooner.
    sbatch.arg("--time=2").args(&spec.sbatch).arg(log_option(folder)).current_dir(folder);
    sbatch.args(["--parsable", "--no-requeue", "--export=ALL", "--job-name=scavenge_doctor"]);
    let printed = run(sbatch, &crate::script::becoming(words)).await.map_err(Refusal::of)?;
    answers::parse_job_id(&printed).ok_or(Refusal::Unanswered(printed))
}

/// Its state and the reason for it, or `None` once it has ended.
pub async fn job_state(job: JobId) -> Result<Option<(String, String)>, String> {
    let mut squeue = command("squeue");
    squeue.args(["--noheader", "--Format=State:|,Reason:", &format!("--jobs={job}")]);
    match run(squeue, b"").await {
        Err(words) if words.contains("Invalid job id") => Ok(None),
        listed => Ok(listed?
            .trim()
            .split_once('|')
            .map(|(state, why)| (state.to_owned(), why.to_owned()))),
    }
}
