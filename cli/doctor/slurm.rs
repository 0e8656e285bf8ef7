//! What Slurm's settings mean for scavenged work.

use super::{Finding, Level};
use scavenge_deploy::site::{self, Settings};

const MOST_PARTITIONS: usize = 12;

/// Of the partitions with these names, or else of all.
pub async fn check(wanted: Option<&str>) -> Vec<Finding> {
    let (configuration, mut partitions) =
        match tokio::try_join!(site::configuration(), site::partitions()) {
            Ok(both) => both,
            Err(words) => {
                return vec![Level::Problem.of(
                    format!("Slurm does not answer: {words}"),
                    "pilots cannot be submitted until it does",
                )];
            }
        };
    let version = configuration.get("SLURM_VERSION");
    let mut findings = vec![Level::Ok.of(format!("Slurm {version} answers"), "")];
    partitions.retain(|it| {
        wanted.is_none_or(|names| names.split(',').any(|name| name == it.get("PartitionName")))
    });
    for partition in partitions.iter().take(MOST_PARTITIONS) {
        findings.push(preemption(&configuration, partition));
        findings.extend(wanted.map(|_| time_limits(partition)));
    }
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
    findings.extend(process_tracking(&configuration));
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

fn preemption(configuration: &Settings, partition: &Settings) -> Finding {
    let (name, kind) = (partition.get("PartitionName"), configuration.get("PreemptType"));
    let (mode, grace) = (partition.get("PreemptMode"), partition.get("GraceTime"));
    let kill_wait = configuration.get("KillWait").trim_end_matches(" sec");
    if kind.ends_with("qos") {
        let meaning = "`sacctmgr show qos format=name,preemptmode,gracetime` shows yours; use --checkpoint, and save every few minutes";
        return Level::Note
            .of(format!("in partition {name}, the QOS decides on preemption"), meaning);
    } else if !kind.ends_with("partition_prio") || mode == "OFF" {
        return Level::Ok.of(format!("partition {name} is not preempted"), "");
    } else if mode.contains("SUSPEND") {
        let meaning = "a suspended pilot keeps its GPUs; after a lease, its tasks run elsewhere";
        return Level::Note.of(format!("partition {name} is preempted by {mode}"), meaning);
    }
    let fact = format!(
        "partition {name} is preempted by {mode}, with GraceTime {grace}s and KillWait {kill_wait}s"
    );
    let to_save: u64 = [grace, kill_wait].iter().filter_map(|it| it.parse::<u64>().ok()).sum();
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
        let judged = |configuration| preemption(&settings(configuration), &partition);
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
