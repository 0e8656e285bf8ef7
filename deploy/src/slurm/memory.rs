//! How much memory a fleet's pilots get, and how much they could. It is counted in MiB.

use super::commands::ask;
use super::options::{self, value};
use super::site::{Rules, Settings};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::quantity;
use scavenge_common::seats::Capacity;

/// Fills in the memory that the fleet's options give a pilot and, unless they fix the amount, how
/// far it may grow.
pub async fn settle(spec: &mut FleetSpec, rules: &Rules) {
    // With `OOMKillStep`, Slurm ends all of a job's processes when one runs out of memory.
    let kills_all =
        rules.configuration.get("TaskPluginParam").to_lowercase().contains("oomkillstep");
    if kills_all && value(&spec.arguments, "--oom-kill-step", "").is_none() {
        spec.arguments.push("--oom-kill-step=0".into());
    }
    let capacity = spec.shape.capacity;
    let units = [("--mem", 1), ("--mem-per-cpu", capacity.cpus), ("--mem-per-gpu", capacity.gpus)];
    let fixed =
        units.iter().find_map(|(flag, count)| Some((value(&spec.arguments, flag, "")?, *count)));
    if let Some((size, count)) = fixed {
        // Zero asks for all of the node's memory.
        spec.shape.capacity.memory =
            quantity::memory(size).ok().and_then(|it| it.checked_mul(count));
        return;
    }
    let partitions = rules.partitions_for(&spec.arguments);
    let usual = partitions.iter().map(|partition| usual(rules, partition, capacity));
    spec.shape.capacity.memory = usual.min().flatten();
    let caps = partitions.iter().map(|it| it.get("MaxMemPerNode").parse().unwrap_or(u32::MAX));
    let cap = caps.max().unwrap_or(u32::MAX);
    spec.most_memory = largest_node(spec, &partitions).await.map(|node| node.min(cap));
}

/// A partition's default memory, and what it is given for: a GPU, a CPU or a node. `None` if a job
/// gets all of its node's memory.
pub(super) fn default_of(rules: &Rules, partition: &Settings) -> Option<(u32, &'static str)> {
    let for_each_gpu = rules.job_default(partition, "DefMemPerGPU").map(|it| (it, "GPU"));
    for_each_gpu.or_else(|| default_without_gpus(rules, partition))
}

fn default_without_gpus(rules: &Rules, partition: &Settings) -> Option<(u32, &'static str)> {
    [partition, &rules.configuration].into_iter().find_map(|settings| {
        let units = [("DefMemPerCPU", "CPU"), ("DefMemPerNode", "node")];
        units.into_iter().find_map(|(name, unit)| Some((settings.get(name).parse().ok()?, unit)))
    })
}

fn usual(
    rules: &Rules,
    partition: &Settings,
    Capacity { gpus, cpus, .. }: Capacity,
) -> Option<u32> {
    let default = if gpus > 0 { default_of } else { default_without_gpus };
    let memory = match default(rules, partition)? {
        (each, "GPU") => each.checked_mul(gpus),
        (each, "CPU") => each.checked_mul(cpus),
        (all, _) => Some(all),
    };
    memory.filter(|it| *it > 0)
}

/// The memory of the largest node that such a pilot could run on. `None` at a site that does not
/// count memory.
async fn largest_node(spec: &FleetSpec, partitions: &[&Settings]) -> Option<u32> {
    let known = Vec::from_iter(partitions.iter().map(|it| it.get("PartitionName"))).join(",");
    let names = options::partition(&spec.arguments).unwrap_or(&known);
    let listing =
        ask("sinfo", &spec.site, &["-h", "-e", "-p", names, "-o", "|%m|%G"]).await.ok()?;
    let memory = |line: &str| {
        let (memory, resources) = line.strip_prefix('|')?.split_once('|')?;
        let is_of_use = spec.shape.capacity.gpus == 0 || resources.contains("gpu");
        memory.trim_end_matches('+').parse().ok().filter(|_| is_of_use)
    };
    // A node whose memory is not configured reports 1 MiB.
    listing.lines().filter_map(memory).max().filter(|most| *most > 1)
}

/// Whether a job may have been refused with these words for the memory that it asked for.
pub(crate) fn is_refused(words: &str) -> bool {
    words.to_lowercase().contains("mem") || words.contains("node configuration")
}
