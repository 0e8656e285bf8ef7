//! What Slurm's words mean, when it refuses a job or does not start one.

use crate::types::{Delay, DelayKind, Refusal};

pub(super) fn refusal(words: String) -> Refusal {
    let lower = words.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    // With DenyOnLimit, a job that is too large gets the same last line as a submit limit.
    let is_too_large = says(&["perjob", "pernode", "qosmin", "peruser", "peraccount"]);
    if says(&[
        "timed out",
        "unable to contact",
        "communication",
        "zero bytes",
        "connection",
        "standby mode",
    ]) {
        Refusal::Unanswered(words)
    } else if says(&["maxsubmitjobperuser", "assocmaxsubmit"]) {
        Refusal::AtLimit(words)
    } else if (says(&["accounting/qos policy"]) && !is_too_large)
        || says(&[
            "maxsubmit",
            "temporarily",
            "nodes are busy",
            "node not available",
            "inactive or drain",
            "system submissions disabled",
        ])
    {
        Refusal::NotNow(words)
    } else {
        Refusal::Rejected(words)
    }
}

#[derive(Clone, Copy)]
pub(super) struct JobContext<'a> {
    pub job: &'a str,
    pub partitions: &'a str,
    /// Whether another job of the user's may be what a limit waits for.
    pub has_used_resources: bool,
}

/// Explains Slurm's `reason` for a pending job. `None` if Slurm has yet to look at the job.
pub(super) fn delay(reason: &str, context: JobContext) -> Option<Delay> {
    if ["", "None"].contains(&reason) {
        return None;
    }
    let (kind, hint) = judge(&reason.replace('_', " ").to_lowercase(), context);
    Some(Delay { reason: reason.to_owned(), kind, hint })
}

fn judge(reason: &str, context: JobContext) -> (DelayKind, String) {
    use DelayKind::{Lasting, NeedsAPerson, Never, Passing, Unstartable};
    let JobContext { job, partitions, has_used_resources } = context;
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| reason.contains(phrase));
    // The reason is that of the last partition that Slurm tried, and another may take the job.
    let unfit = if partitions.contains(',') { Passing } else { Never };
    let (kind, hint) = if says(&["failed requeued held", "jobholdmaxrequeue"]) {
        (
            Unstartable,
            "a node could not launch it; if that goes on, tell the cluster's administrators",
        )
    } else if says(&["jobheldadmin"]) {
        (
            NeedsAPerson,
            "only the cluster's administrators can release it, so ask them why it is held",
        )
    } else if says(&["held"]) {
        return (NeedsAPerson, format!("`scontrol release {job}` lets it start"));
    } else if says(&["partitiontimelimit", "walldurationperjob"]) {
        (unfit, "ask for a shorter --time; `scavenge idle` shows the limits")
    } else if says(&[
        "partitionnodelimit",
        "partitionconfig",
        "badconstraints",
        "perjob",
        "pernode",
        "qosmin",
    ]) {
        (unfit, "ask for pilots of another size, or for another --partition or --qos")
    } else if says(&["invalidaccount", "invalidqos", "accountnotallowed", "qosnotallowed"]) {
        (unfit, "give another --account or --qos; `scavenge idle` shows those that you may use")
    } else if says(&["dependencyneversatisfied"]) {
        (Never, "leave out --dependency")
    } else if says(&["peruser"]) && !has_used_resources {
        (unfit, "one pilot alone is over your limit, so ask for smaller ones, or for another --qos")
    } else if says(&["minute", "minslimit", "wall"]) && says(&["grp"]) {
        (NeedsAPerson, "the account has used up its time; ask for more, or give another --account")
    } else if says(&["qos", "assoc", "peraccount"]) {
        (Passing, "it starts when other jobs of yours, or of your account, have ended")
    } else if says(&["reservation", "maint"]) {
        (
            Lasting,
            "a shorter --time may fit in before the reservation; `scontrol show res` lists them",
        )
    } else if says(&["drained"]) {
        // Slurm says this whenever a partition of higher priority has the nodes.
        (
            Passing,
            "its nodes are in other hands, down or drained; `sinfo -R` says why, and `scavenge idle` shows what is free",
        )
    } else if says(&["nodenotavail", "nodedown", "partitiondown", "partitioninactive"]) {
        (
            Lasting,
            "its nodes are down or drained; `sinfo -R` says why, and `scavenge idle` shows what is free",
        )
    } else if says(&["begintime", "dependency"]) {
        (Passing, "it starts when its --begin or --dependency allows")
    } else {
        let hint = format!(
            "`squeue --start --job {job}` estimates when; a shorter --time may be sooner, and \
             `scavenge idle` shows what is free"
        );
        return (Passing, hint);
    };
    (kind, hint.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_told_apart() {
        let policy = "Batch job submission failed: Job violates accounting/QOS policy (...)";
        let limit = |name: &str| refusal(format!("{name}\n{policy}"));
        assert!(matches!(limit("QOSMaxSubmitJobPerUserLimit"), Refusal::AtLimit(_)));
        assert!(matches!(limit("MaxSubmitJobsPerAccount"), Refusal::NotNow(_)));
        assert!(matches!(limit("QOSGrpSubmitJobsLimit"), Refusal::NotNow(_)));
        assert!(matches!(limit("QOSMaxWallDurationPerJobLimit"), Refusal::Rejected(_)));
        assert!(matches!(limit("QOSMaxGRESPerUser"), Refusal::Rejected(_)));
        let of = |words: &str| refusal(words.to_owned());
        assert!(matches!(of("Socket timed out on send/recv operation"), Refusal::Unanswered(_)));
        assert!(matches!(of("Invalid account or account/partition"), Refusal::Rejected(_)));
        assert!(matches!(
            of("Requested node configuration is not available"),
            Refusal::Rejected(_)
        ));
    }

    #[test]
    fn each_family_of_reasons_has_its_outlook_and_hint() {
        use DelayKind::*;
        for (reason, partitions, has_used_resources, kind, hint) in [
            ("Resources", "a", false, Passing, "--job 7"),
            ("PartitionTimeLimit", "a", false, Never, "--time"),
            ("PartitionTimeLimit", "a,b", false, Passing, "--time"),
            ("QOSMaxWallDurationPerJobLimit", "a", true, Never, "--time"),
            ("QOSMaxJobsPerUserLimit", "a", true, Passing, "other jobs"),
            ("QOSMaxGRESPerUser", "a", true, Passing, "other jobs"),
            ("QOSMaxGRESPerUser", "a", false, Never, "smaller"),
            ("AssocGrpGRESMinutes", "a", false, NeedsAPerson, "--account"),
            ("AssocGrpGRES", "a", false, Passing, "your account"),
            ("JobHeldUser", "a", false, NeedsAPerson, "scontrol release 7"),
            ("JobHeldAdmin", "a", false, NeedsAPerson, "administrators"),
            ("launch failed requeued held", "a", false, Unstartable, "launch"),
            ("launch_failed_requeued_held", "a", false, Unstartable, "launch"),
            ("ReqNodeNotAvail, Reserved for maintenance", "a", false, Lasting, "reservation"),
            ("ReqNodeNotAvail, UnavailableNodes:n1", "a", false, Lasting, "sinfo -R"),
            (NODES_OUT, "a", false, Passing, "sinfo -R"),
        ] {
            let delay = delay(reason, JobContext { job: "7", partitions, has_used_resources });
            let delay = delay.unwrap();
            assert!(delay.kind == kind && delay.hint.contains(hint), "{delay:?}");
        }
    }

    const NODES_OUT: &str = "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions";
}
