//! What an HTCondor job knows of itself, from the two ads that it is given as files.

use super::commands::SITE_VARIABLES;
use crate::running::{PASSED_VARIABLES, variable};
use crate::types::{Gpus, Job};
use scavenge_common::ids::JobId;

/// The universes of jobs that run on the access point, and hold no slot.
const LOCAL_UNIVERSES: [&str; 2] = ["7", "12"];

pub(super) fn current() -> Option<Job> {
    let ad = |name| {
        std::fs::read(variable(name)?).ok().map(|it| String::from_utf8_lossy(&it).into_owned())
    };
    let (job, slot) = (ad("_CONDOR_JOB_AD")?, ad("_CONDOR_MACHINE_AD").unwrap_or_default());
    if attribute(&job, "JobUniverse").is_some_and(|it| LOCAL_UNIVERSES.contains(&it)) {
        return None;
    }
    let number = |ad, name| attribute(ad, name)?.parse::<u32>().ok();
    Some(Job {
        node: attribute(&slot, "Machine").map(String::from),
        cpus: number(&slot, "Cpus"),
        memory: number(&slot, "Memory"),
        // With no GPU assigned, `CUDA_VISIBLE_DEVICES` names device 10000.
        gpus: match attribute(&slot, "AssignedGPUs") {
            Some(_) if variable("CUDA_VISIBLE_DEVICES").is_some() => Gpus::Visible,
            assigned => Gpus::Named(assigned.unwrap_or_default().replace("CUDA", "")),
        },
        restarts: number(&job, "NumShadowStarts").unwrap_or(0).saturating_sub(1),
        comes_from_the_site,
        ..Job::plain(JobId(number(&job, "ClusterId")?.into()))
    })
}

fn attribute<'a>(ad: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = ad.lines().filter_map(|line| line.split_once(" = "));
    pairs.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

/// Whether a pilot has this variable from the site. Libraries' thread counts are left out, as
/// HTCondor sets them to the CPUs of the whole pilot.
fn comes_from_the_site(name: &str) -> bool {
    let others = ["CUBACORES", "GOMAXPROCS", "PYTHON_CPU_COUNT", "TF_LOOP_PARALLEL_ITERATIONS"];
    let counts_threads = name.contains("_THREAD") || others.contains(&name);
    !(counts_threads || PASSED_VARIABLES.contains(&name) || SITE_VARIABLES.contains(&name))
}
