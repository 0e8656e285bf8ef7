//! What `squeue` says of jobs.

use super::reasons::{JobContext, delay};
use crate::types::{JobEnd, JobState, ListedJob, Listing, Refusal};
use scavenge_common::ids::JobId;

/// The fields that [`parse`] reads.
pub(super) const FORMAT: &str =
    "JobID:|,State:|,PreemptTime:|,Dependency:|,Partition:|,Name:|,Reason:";

/// Reads `squeue`'s output. A pilot is a job whose name is `prefix` followed by its fleet's name.
pub(super) fn parse(printed: &str, prefix: &str) -> Result<Listing, Refusal> {
    let rows = printed.lines().map(|line| Vec::from_iter(line.splitn(7, '|').map(str::trim)));
    let rows = rows.filter_map(|fields| <[&str; 7]>::try_from(fields).ok());
    // A federation lists a copy for each cluster that did not start the job.
    let rows: Vec<_> = rows.filter(|[_, state, ..]| *state != "REVOKED").collect();
    if let Some(line) = printed.lines().find(|it| rows.is_empty() && it.contains("JOBID")) {
        let words = format!("squeue ignores its options -h and -O, and prints:\n{}", line.trim());
        return Err(Refusal::Rejected(words));
    }
    // A job that ended lately counts too, as Slurm's reasons take a while to change.
    let has_used_resources = rows.iter().any(|[_, state, ..]| !is_pending(state));
    let mut listing = Listing::default();
    for [job, state, preempt_time, dependency, partitions, name, reason] in rows {
        let context = JobContext { job, partitions, has_used_resources };
        let state = state_of(state).unwrap_or_else(|| JobState::Pending(delay(reason, context)));
        listing.has_live_jobs |= !matches!(state, JobState::Over(_));
        let fleet = name.strip_prefix(prefix).and_then(|fleet| fleet.parse().ok());
        if let (Ok(job), Some(fleet)) = (job.parse().map(JobId), fleet) {
            let preempted = preempt_time.starts_with(|c: char| c.is_ascii_digit());
            let is_standby =
                matches!(state, JobState::Pending(_)) && dependency.contains("singleton");
            listing.pilots.push(ListedJob {
                job,
                fleet,
                state,
                preempted,
                is_standby,
                is_requeued: false,
            });
        }
    }
    Ok(listing)
}

fn is_pending(state: &str) -> bool {
    state_of(state).is_none()
}

/// The state that Slurm's word stands for, or `None` if the job is pending.
pub(super) fn state_of(word: &str) -> Option<JobState> {
    Some(match word {
        "PENDING" | "REQUEUED" | "REQUEUE_FED" | "REQUEUE_HOLD" | "RESV_DEL_HOLD"
        | "SPECIAL_EXIT" | "EXPEDITING" => return None,
        "CONFIGURING" => JobState::Booting,
        "SUSPENDED" | "STOPPED" => JobState::Suspended,
        "COMPLETING" | "STAGE_OUT" => JobState::Ending,
        "PREEMPTED" => JobState::Over(JobEnd::Preempted),
        "CANCELLED" => JobState::Over(JobEnd::Cancelled),
        "TIMEOUT" | "DEADLINE" => JobState::Over(JobEnd::TimeLimit),
        "NODE_FAIL" | "BOOT_FAIL" => JobState::Over(JobEnd::NodeFailed),
        "COMPLETED" | "FAILED" | "OUT_OF_MEMORY" => JobState::Over(JobEnd::Exited),
        // A state that we do not know still counts as a pilot.
        _ => JobState::Running,
    })
}

/// Whether this line of a job's log says that Slurm ended the job, other than at its time limit.
pub(crate) fn tells_of_an_eviction(line: &str) -> bool {
    line.contains("CANCELLED AT") && !line.contains("TIME LIMIT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_keeps_our_jobs_only() {
        let printed = "CLUSTER: x\n7|RUNNING|2026-01-01T00:00:00|(null)|p|sc-a|None\n\
            7|REVOKED|N/A|(null)|p|sc-a|None\n8|PENDING|N/A|(null)|p|other|job|None\n\
            9|PENDING|N/A|singleton(unfulfilled)|p|sc-b|ReqNodeNotAvail, Reserved\n";
        let jobs = parse(printed, "sc-").unwrap().pilots;
        let seen = jobs.iter().map(|it| (it.job.0, it.fleet.as_str(), it.preempted, it.is_standby));
        assert_eq!(Vec::from_iter(seen), [(7, "a", true, false), (9, "b", false, true)]);
        let JobState::Pending(Some(delay)) = &jobs[1].state else { panic!() };
        assert_eq!(delay.reason, "ReqNodeNotAvail, Reserved");
    }

    #[test]
    fn a_table_in_another_format_is_no_empty_queue() {
        assert!(parse(" JOBID PARTITION NAME\n 7 p sc-a\n", "sc-").is_err());
        assert_eq!(parse("CLUSTER: x\n", "sc-"), Ok(Listing::default()));
    }
}
