//! The GPUs that this user's jobs could have now.

use super::commands::ask;
use super::site::{Rules, Settings};
use crate::types::{GpuCounts, Offer, Refusal};
use nix::unistd::{Group, getgid, getgroups};
use scavenge_common::fleet::Site;
use scavenge_common::quantity::parse_time;
use std::collections::BTreeMap;

const NODES: &str = "PartitionName:|,StateLong:|,Gres:|,GresUsed:|,CPUsState:|,Memory:|,AllocMem:";

/// An account and a QOS, either of which may be left to Slurm.
type Payer<'a> = (Option<&'a Settings>, Option<&'a str>);

/// Lists the offers, those with the most free GPUs first.
pub(super) async fn offers(site: &Site) -> Result<Vec<Offer>, Refusal> {
    let rules = Rules::of(site).await?.with_accounting(site).await;
    let gpu_counts = gpu_counts(&ask("sinfo", site, &["-h", "-N", "-O", NODES]).await?);
    let (groups, mut offers) = (own_groups(), Vec::new());
    for ((name, gpu_type), counts) in gpu_counts {
        let partition = rules.partitions.iter().find(|it| it.get("PartitionName") == name);
        let Some(partition) = partition.filter(|it| is_open(it, &groups)) else { continue };
        for payer in payers(&rules, partition) {
            offers.push(offer(&rules, partition, payer, gpu_type.clone(), counts));
        }
    }
    offers.sort_by_key(|it| (std::cmp::Reverse(it.counts.free_gpus), it.preemption.is_none()));
    Ok(offers)
}

fn offer(
    rules: &Rules,
    partition: &Settings,
    (association, qos): Payer,
    gpu_type: Option<String>,
    counts: GpuCounts,
) -> Offer {
    let settings = qos.and_then(|name| rules.qos_named(name));
    let time_limits = association.into_iter().chain(settings).map(|it| it.get("MaxWall"));
    let limit = time_limits.chain([partition.get("MaxTime")]).filter_map(parse_time).min();
    let (name, account) = (partition.get("PartitionName"), association.map(|it| it.get("Account")));
    let gres = gpu_type.as_ref().map_or("gpu:1".to_owned(), |it| format!("gpu:{it}:1"));
    let options = [
        ("--partition", Some(name)),
        ("--account", account),
        ("--qos", qos),
        ("--gres", Some(&gres)),
    ];
    let options =
        options.into_iter().filter_map(|(option, value)| Some([option, value?].map(String::from)));
    Offer {
        partition: name.to_owned(),
        account: account.map(String::from),
        qos: qos.map(String::from),
        gpu_type,
        counts,
        time_limit_seconds: limit.map(|it| it.as_secs()),
        preemption: rules.preemption(partition, settings),
        options: options.flatten().collect(),
    }
}

/// Counts GPUs by partition and type, from a line of `sinfo` for each node in each partition.
fn gpu_counts(printed: &str) -> BTreeMap<(String, Option<String>), GpuCounts> {
    let mut gpu_counts = BTreeMap::<_, GpuCounts>::new();
    let number = |text: &str| text.parse::<u32>().map_or(0, u64::from);
    for line in printed.lines() {
        let fields = Vec::from_iter(line.split('|').map(str::trim));
        let [partition, state, all, used, cpus, memory, taken] = fields[..] else { continue };
        let cpus = number(cpus.split('/').nth(1).unwrap_or_default());
        let megabytes = number(memory).saturating_sub(number(taken));
        // A node that is powered down to save energy comes up for a job.
        let is_up = ["idle", "mixed", "planned"].contains(&state.trim_end_matches(['~', '#', '-']));
        let used = gpus_in(used);
        for (gpu_type, count) in gpus_in(all) {
            let free = count.saturating_sub(used.get(&gpu_type).copied().unwrap_or(0)).min(cpus);
            let counts = gpu_counts.entry((partition.to_owned(), gpu_type)).or_default();
            counts.gpus += count;
            if is_up && free > 0 && megabytes > 0 {
                counts.free_gpus += free;
                counts.free_cpus += cpus;
                counts.free_megabytes += megabytes;
            }
        }
    }
    gpu_counts
}

/// Counts GPUs by type, in a list such as `gpu:p100:2(S:0,1),gpu:(null):1(IDX:0),shard:8`.
fn gpus_in(list: &str) -> BTreeMap<Option<String>, u64> {
    let bare: String = list.split(['(', ')']).step_by(2).collect();
    let mut counts = BTreeMap::new();
    for entry in bare.split(',').filter_map(|entry| entry.strip_prefix("gpu:")) {
        let (name, count) = entry.rsplit_once(':').unwrap_or(("", entry));
        let name = (!name.is_empty()).then(|| name.to_owned());
        *counts.entry(name).or_default() += count.parse::<u32>().map_or(0, u64::from);
    }
    counts
}

fn own_groups() -> Vec<String> {
    let ids = getgroups().unwrap_or_default().into_iter().chain([getgid()]);
    ids.filter_map(|id| Some(Group::from_gid(id).ok()??.name)).collect()
}

fn is_open(partition: &Settings, groups: &[String]) -> bool {
    partition.get("State") == "UP"
        && partition.get("RootOnly") != "YES"
        && groups
            .iter()
            .map(String::as_str)
            .chain(["ALL"])
            .any(|it| admits(partition, "Groups", it))
}

/// Whether the partition's `Allow…` and `Deny…` lists of this `kind` admit `name`.
fn admits(partition: &Settings, kind: &str, name: &str) -> bool {
    let allowed = Vec::from_iter(partition.list(&format!("Allow{kind}")));
    (allowed.is_empty() || allowed.contains(&"ALL") || allowed.contains(&name))
        && partition.list(&format!("Deny{kind}")).all(|it| it != name)
}

/// Lists each QOS that the user may have in the partition once, with the default account if that
/// account has it.
fn payers<'a>(rules: &'a Rules, partition: &Settings) -> Vec<Payer<'a>> {
    if rules.associations.is_empty() {
        return vec![(None, None)];
    }
    let is_usable = |it: &&Settings| {
        it.get("MaxSubmit") != "0"
            && it.list("Partition").all(|name| name == partition.get("PartitionName"))
            && admits(partition, "Accounts", it.get("Account"))
    };
    let mut usable = Vec::from_iter(rules.associations.iter().filter(is_usable));
    usable.sort_by_key(|it| it.get("Account") != rules.default_account);
    let mut by_qos = BTreeMap::new();
    for association in usable {
        for qos in association.list("QOS").filter(|qos| admits(partition, "Qos", qos)) {
            by_qos.entry(qos).or_insert(association);
        }
    }
    by_qos.into_iter().map(|(qos, association)| (Some(association), Some(qos))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_free_only_on_a_working_node_with_a_cpu_and_memory_beside_it() {
        let gpu_counts = gpu_counts(
            "p|mixed|gpu:a:4(S:0,1),shard:8|gpu:a:1(IDX:0,2),shard:0|6/2/0/8|900|400\n\
             p|idle~|gpu:a:2|gpu:a:0(IDX:N/A)|0/8/0/8|900|0\n\
             p|idle*|gpu:a:2|gpu:a:0|0/8/0/8|900|0\n\
             p|mixed|gpu:a:2|gpu:a:0|1/7/0/8|900|900\n\
             p|mixed|gpu:2|gpu:(null):1(IDX:0)|1/7/0/8|900|100\n\
             p|idle|(null)|gpu:0|0/8/0/8|900|0\n",
        );
        let counts = |gpus, free_gpus, free_cpus, free_megabytes| GpuCounts {
            gpus,
            free_gpus,
            free_cpus,
            free_megabytes,
        };
        assert_eq!(
            Vec::from_iter(gpu_counts.into_values()),
            [counts(2, 1, 7, 800), counts(10, 4, 10, 1400)]
        );
    }
}
