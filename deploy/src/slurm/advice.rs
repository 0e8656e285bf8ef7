//! What Slurm's settings mean for scavenged work.

use super::options;
use super::site::{Rules, Settings};
use crate::types::Preemption;
use scavenge_common::finding::{Finding, Level};
use scavenge_common::fleet::FleetSpec;

const MOST_PARTITIONS: usize = 12;

/// Reports on the partitions that `spec` names, or else on all of them.
pub async fn check(spec: &FleetSpec) -> Vec<Finding> {
    let rules = match Rules::of(&spec.site).await {
        Ok(rules) => rules.with_accounting(&spec.site).await,
        Err(refusal) => {
            let fact = format!("Slurm does not answer: {}", refusal.message());
            return vec![Level::Problem.of(fact, "pilots cannot be submitted until it does")];
        }
    };
    let configuration = &rules.configuration;
    let version = configuration.get("SLURM_VERSION");
    let mut findings = vec![Level::Ok.of(format!("Slurm {version} answers"), "")];
    let is_named = options::partition(&spec.arguments).is_some();
    let partitions = if is_named {
        rules.partitions_for(&spec.arguments)
    } else {
        rules.partitions.iter().collect()
    };
    let qos = rules.qos_for(&spec.arguments);
    for partition in partitions.iter().take(MOST_PARTITIONS) {
        findings.push(preemption(&rules, partition, qos));
        if is_named {
            findings.extend([time_limits(partition), default_memory(&rules, partition)]);
        }
    }
    findings.extend(qos.and_then(limits));
    if partitions.len() > MOST_PARTITIONS {
        findings.push(Level::Note.of(
            format!("there are {} partitions", partitions.len()),
            "name yours with --partition",
        ));
    }
    let parameters =
        [configuration.get("SlurmctldParameters"), configuration.get("PreemptParameters")];
    if parameters.iter().any(|it| it.contains("send_user_signal")) {
        let meaning =
            "pilots may not hear GraceTime start; save every few minutes, and not only when warned";
        findings.push(Level::Note.of("preemption sends a job's own --signal", meaning));
    }
    findings.extend(process_tracking(configuration));
    findings
}

fn process_tracking(configuration: &Settings) -> Option<Finding> {
    let kind = configuration.get("ProctrackType");
    kind.ends_with("linuxproc").then(|| {
        Level::Note.of(
            format!("with {kind}, Slurm's last SIGTERM goes to every process of a task"),
            "a data loader's workers die of it, so without GraceTime a program may save nothing then; save every few minutes too",
        )
    })
}

fn limits(qos: &Settings) -> Option<Finding> {
    let limits = [
        ("MaxWall", "a time limit of {}"),
        ("MaxSubmitPU", "{} jobs in the queue"),
        ("MaxJobsPU", "{} running jobs"),
        ("MaxTRESPU", "{} at once"),
    ];
    let limits = limits.iter().filter(|(name, _)| !qos.get(name).is_empty());
    let limits = Vec::from_iter(limits.map(|(name, words)| words.replace("{}", qos.get(name))));
    let meaning = match qos.get("MaxSubmitPU") {
        "" => "pilots beyond that wait",
        "1" => {
            "that leaves no room for a standby, so if everything dies at once, run `scavenge resume`"
        }
        _ => "pilots beyond that wait, and one place in the queue is kept for a standby",
    };
    let fact = format!("QOS {} allows you {}", qos.get("Name"), limits.join("; "));
    (!limits.is_empty()).then(|| Level::Note.of(fact, meaning))
}

fn default_memory(rules: &Rules, partition: &Settings) -> Finding {
    let memory = match super::memory::default_of(rules, partition) {
        Some((megabytes, unit)) => format!("{megabytes} MB for each {unit}"),
        None => "all of its node's memory".to_owned(),
    };
    let cpus = rules.job_default(partition, "DefCpuPerGPU");
    let cpus = cpus.map(|it| format!(", and {it} CPUs for each GPU")).unwrap_or_default();
    let fact = format!("partition {} gives a pilot {memory}{cpus}", partition.get("PartitionName"));
    Level::Ok.of(fact, "its tasks share that; --mem and --cpus-per-task ask for more")
}

fn preemption(rules: &Rules, partition: &Settings, qos: Option<&Settings>) -> Finding {
    let mut name = format!("partition {}", partition.get("PartitionName"));
    if let (true, Some(qos)) = (rules.preempts_by_qos(), qos) {
        name += &format!(" under QOS {}", qos.get("Name"));
    } else if rules.preempts_by_qos() {
        let meaning = "`sacctmgr show qos format=name,preemptmode,gracetime` shows yours; use --checkpoint, and save every few minutes";
        return Level::Note.of(format!("in {name}, the QOS decides on preemption"), meaning);
    }
    let Some(Preemption { mode, grace_seconds }) = rules.preemption(partition, qos) else {
        return Level::Ok.of(format!("{name} is not preempted"), "");
    };
    if mode.contains("SUSPEND") {
        let meaning = "a suspended pilot keeps its GPUs; after a lease, its tasks run elsewhere";
        return Level::Note.of(format!("{name} is preempted by {mode}"), meaning);
    }
    let kill_wait = rules.configuration.get("KillWait").trim_end_matches(" sec");
    let fact = format!(
        "{name} is preempted by {mode}, with GraceTime {grace_seconds}s and KillWait {kill_wait}s"
    );
    let to_save = grace_seconds.saturating_add(kill_wait.parse().unwrap_or(0));
    match to_save {
        0..30 => Level::Note.of(fact, format!("a --checkpoint task has only about {to_save}s to save when warned, so save every few minutes too")),
        30..=60 => Level::Ok.of(fact, format!("a --checkpoint task has about {to_save}s to save; any other starts again")),
        _ => Level::Ok.of(fact, format!("with --grace {to_save}s, a --checkpoint task has that long to save; any other starts again")),
    }
}

fn time_limits(partition: &Settings) -> Finding {
    let (name, most) = (partition.get("PartitionName"), partition.get("MaxTime"));
    let usual = Some(partition.get("DefaultTime")).filter(|it| *it != "NONE").unwrap_or(most);
    if usual == "UNLIMITED" {
        return Level::Ok.of(format!("partition {name} has no time limit"), "");
    }
    let fact =
        format!("partition {name} allows {most}, and gives a pilot {usual} unless you say --time");
    let level = if usual == most { Level::Ok } else { Level::Note };
    level.of(fact, "a task that takes longer than its pilot lives needs --checkpoint")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_the_test_cluster_lacks_are_explained() {
        let settings = |line: &'static str| Settings::parse(line.split(';'));
        let partition = settings(
            "PartitionName=p;PreemptMode=CANCEL;GraceTime=120;MaxTime=UNLIMITED;DefaultTime=NONE",
        );
        let judged = |it| {
            preemption(&Rules { configuration: settings(it), ..Rules::default() }, &partition, None)
        };
        assert!(judged("PreemptType = preempt/qos").meaning.contains("sacctmgr"));
        assert!(judged("PreemptType = (null)").fact.ends_with("is not preempted"));
        assert!(
            judged("PreemptType = preempt/partition_prio;KillWait = 30 sec")
                .meaning
                .contains("--grace 150s")
        );
        assert_eq!(time_limits(&partition).fact, "partition p has no time limit");
    }
}
