//! What Slurm's commands say, and what it means. Nothing here runs one.

use scavenge_common::ids::{JobId, Name};

/// What a worker logs when it is told to go, so that a pilot evicted before it could connect is
/// not taken for a broken one.
pub const WARNED: &str = "warned that this worker is about to end";

/// The fields that [`parse_listing`] reads, for `squeue --Format`.
pub(crate) const LISTING_FORMAT: &str = "JobID:|,State:|,PreemptTime:|,Name:|,Reason:";

#[derive(Clone, Debug, PartialEq)]
pub struct ListedJob {
    pub job: JobId,
    pub fleet: Name,
    pub state: JobState,
    /// Its grace time has started, whatever its state says.
    pub preempted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    Pending {
        reason: String,
    },
    /// It has a node, which is being powered up.
    Booting,
    Running,
    Suspended,
    /// Its processes are being ended.
    Ending,
    Over(JobEnd),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobEnd {
    Preempted,
    Cancelled,
    TimeLimit,
    NodeFailed,
    /// Its script ended, well or badly, or never started.
    Exited,
}

/// Why `sbatch` gave no job id, in Slurm's words.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// Too many jobs, or no nodes, for now.
    NotNow(String),
    /// The job may have been queued all the same.
    Unanswered(String),
    /// The options are wrong.
    Rejected(String),
}

impl Refusal {
    pub fn words(&self) -> &str {
        let (Self::NotNow(words) | Self::Unanswered(words) | Self::Rejected(words)) = self;
        words
    }

    pub(crate) fn of(words: String) -> Self {
        let lower = words.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        // With DenyOnLimit, a job that is too large gets the same last line as a submit limit.
        let over_a_count =
            says(&["accounting/qos policy"]) && !says(&["perjob", "pernode", "qosmin"]);
        if says(&[
            "timed out",
            "unable to contact",
            "communication",
            "zero bytes",
            "connection",
            "standby mode",
        ]) {
            Self::Unanswered(words)
        } else if over_a_count
            || says(&[
                "maxsubmit",
                "temporarily",
                "nodes are busy",
                "node not available",
                "inactive or drain",
                "system submissions disabled",
            ])
        {
            Self::NotNow(words)
        } else {
            Self::Rejected(words)
        }
    }
}

/// Whether a job that pends for this reason will pend for ever.
pub fn never_clears(reason: &str) -> bool {
    const FINAL: [&str; 9] = [
        "PartitionTimeLimit",
        "PartitionNodeLimit",
        "PartitionConfig",
        "BadConstraints",
        "InvalidAccount",
        "InvalidQOS",
        "AccountNotAllowed",
        "QOSNotAllowed",
        "DependencyNeverSatisfied",
    ];
    FINAL.contains(&reason)
        || reason.starts_with("QOSMin")
        || ["PerJob", "PerJobLimit", "PerNode"].iter().any(|ending| reason.ends_with(ending))
}

/// Whether a pilot's log shows that it was ended from outside.
pub fn shows_eviction(log: &str) -> bool {
    let by_slurm = |line: &str| line.contains("CANCELLED AT") && !line.contains("TIME LIMIT");
    log.contains(WARNED) || log.lines().any(by_slurm)
}

/// `19`, or `19;cluster`. A site's wrapper may print other lines first.
pub(crate) fn parse_job_id(printed: &str) -> Option<JobId> {
    printed.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok()).map(JobId)
}

/// The jobs whose names start with `prefix`, which their fleet's name follows.
pub(crate) fn parse_listing(printed: &str, prefix: &str) -> Vec<ListedJob> {
    let parse = |line: &str| {
        let fields: Vec<&str> = line.splitn(5, '|').map(str::trim).collect();
        let [job, state, preempt_time, name, reason] = fields[..] else { return None };
        let state = match state {
            "PENDING" | "REQUEUED" | "REQUEUE_FED" | "REQUEUE_HOLD" | "RESV_DEL_HOLD"
            | "SPECIAL_EXIT" | "EXPEDITING" => JobState::Pending { reason: reason.to_owned() },
            "CONFIGURING" => JobState::Booting,
            "SUSPENDED" | "STOPPED" => JobState::Suspended,
            "COMPLETING" | "STAGE_OUT" => JobState::Ending,
            "PREEMPTED" | "REVOKED" => JobState::Over(JobEnd::Preempted),
            "CANCELLED" => JobState::Over(JobEnd::Cancelled),
            "TIMEOUT" | "DEADLINE" => JobState::Over(JobEnd::TimeLimit),
            "NODE_FAIL" | "BOOT_FAIL" => JobState::Over(JobEnd::NodeFailed),
            "COMPLETED" | "FAILED" | "OUT_OF_MEMORY" => JobState::Over(JobEnd::Exited),
            // A state that we do not know still counts as a pilot.
            _ => JobState::Running,
        };
        Some(ListedJob {
            job: JobId(job.parse().ok()?),
            fleet: name.strip_prefix(prefix)?.parse().ok()?,
            state,
            preempted: preempt_time.starts_with(|c: char| c.is_ascii_digit()),
        })
    };
    printed.lines().filter_map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_told_apart() {
        let policy = "Batch job submission failed: Job violates accounting/QOS policy (...)";
        let of = |words: &str| Refusal::of(words.to_owned());
        assert!(matches!(
            of(&format!("QOSMaxSubmitJobPerUserLimit\n{policy}")),
            Refusal::NotNow(_)
        ));
        let too_long = format!("QOSMaxWallDurationPerJobLimit\n{policy}");
        assert!(matches!(of(&too_long), Refusal::Rejected(_)));
        assert!(matches!(of("Socket timed out on send/recv operation"), Refusal::Unanswered(_)));
        assert!(matches!(of("Invalid account or account/partition"), Refusal::Rejected(_)));
        assert!(matches!(
            of("Requested node configuration is not available"),
            Refusal::Rejected(_)
        ));
    }

    #[test]
    fn only_limits_on_one_job_never_clear() {
        assert!(
            never_clears("QOSMaxWallDurationPerJobLimit") && never_clears("PartitionTimeLimit")
        );
        assert!(!never_clears("QOSMaxJobsPerUserLimit") && !never_clears("Resources"));
    }

    #[test]
    fn a_listing_keeps_our_jobs_only() {
        let printed = "CLUSTER: x\n7|RUNNING|2026-01-01T00:00:00|sc-a|None\n\
            8|PENDING|N/A|other|job|None\n9|PENDING|N/A|sc-b|ReqNodeNotAvail, Reserved\n";
        let jobs = parse_listing(printed, "sc-");
        let seen: Vec<_> =
            jobs.iter().map(|it| (it.job.0, it.fleet.as_str(), it.preempted)).collect();
        assert_eq!(seen, [(7, "a", true), (9, "b", false)]);
        assert_eq!(jobs[1].state, JobState::Pending { reason: "ReqNodeNotAvail, Reserved".into() });
        assert_eq!(parse_job_id("a banner\n19;local\n"), Some(JobId(19)));
    }
}
