//! The jobs in HTCondor's queue, and what their states mean.

use super::commands::{ads, command, run};
use crate::types::{Delay, DelayKind, JobEnd, JobState, Refusal};
use scavenge_common::fleet::Site;
use serde::Deserialize;

pub(super) const IS_PENDING: &str = "(JobStatus == 1 || JobStatus == 5)";

const ATTRIBUTES: &str = "ClusterId,JobStatus,ScavengeFleet,ScavengeGuarded,NumShadowStarts,HoldReason,HoldReasonCode,HoldReasonSubCode,LastRejMatchReason";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Ad {
    pub cluster_id: u64,
    pub scavenge_fleet: Option<String>,
    scavenge_guarded: bool,
    job_status: u32,
    num_shadow_starts: u32,
    hold_reason: String,
    hold_reason_code: u32,
    hold_reason_sub_code: i32,
    last_rej_match_reason: Option<String>,
}

pub(super) async fn jobs(site: &Site, constraint: &str) -> Result<Vec<Ad>, Refusal> {
    let mut list = command("condor_q", site);
    list.args(["-constraint", constraint]);
    ads(list, ATTRIBUTES).await
}

pub(super) async fn remove(site: &Site, constraint: &str) -> Result<(), Refusal> {
    let mut remove = command("condor_rm", site);
    remove.args(["-constraint", constraint]);
    match run(remove, b"").await {
        // The jobs have ended already.
        Err(refusal) if refusal.message().contains("Couldn't find/remove") => Ok(()),
        outcome => outcome.map(drop),
    }
}

impl Ad {
    pub fn state(&self) -> JobState {
        match self.job_status {
            1 => JobState::Pending(Some(Delay {
                reason: self
                    .last_rej_match_reason
                    .as_deref()
                    .map_or("not matched yet", str::trim)
                    .into(),
                kind: DelayKind::Passing,
                hint: format!("`condor_q -better-analyze {}` says more", self.cluster_id),
            })),
            3 => JobState::Ending,
            4 => JobState::Over(JobEnd::Exited),
            5 => JobState::Pending(Some(self.hold())),
            7 => JobState::Suspended,
            _ => JobState::Running,
        }
    }

    /// Whether this job of a pool is its guard. A held guard counts, or each listing would add
    /// another.
    pub fn is_a_guard(&self) -> bool {
        self.scavenge_fleet.is_none() && !self.is_going()
    }

    pub fn wants_a_guard(&self) -> bool {
        self.scavenge_guarded && !self.is_going()
    }

    fn is_going(&self) -> bool {
        matches!(self.state(), JobState::Ending | JobState::Over(_))
    }

    pub fn is_requeued(&self) -> bool {
        matches!(self.state(), JobState::Pending(_)) && self.num_shadow_starts > 0
    }

    fn hold(&self) -> Delay {
        let (mut reason, job) = (self.hold_reason.clone(), self.cluster_id);
        // Code 34 stands for any resource. Its subcodes are those of recent versions.
        let (words, resource) =
            (reason.to_lowercase(), (self.hold_reason_code, self.hold_reason_sub_code));
        let is_for_disk =
            resource == (34, 104) || (resource != (34, 102) && words.contains("disk"));
        let is_for_memory = resource == (34, 102) || words.contains("memory");
        let (kind, hint) = match self.hold_reason_code {
            // The job's program, log or folder could not be opened.
            6..=8 | 12..=14 => {
                reason.insert_str(0, "its node may not see the pool's folder; ");
                (
                    DelayKind::Unstartable,
                    "put the pool on a file system that every node shares".into(),
                )
            }
            _ if self.num_shadow_starts == 0 => {
                (DelayKind::NeedsAPerson, format!("mend that, and then run `condor_release {job}`"))
            }
            _ if is_for_disk => (
                DelayKind::Held,
                "ask for more of the node's disk, as with --submit-line 'request_disk = 50G'"
                    .into(),
            ),
            _ if is_for_memory => {
                (DelayKind::OutOfMemory, "give a larger --mem, or leave it out".into())
            }
            _ => {
                (DelayKind::Held, "if that happens again, mend the cause with --submit-line".into())
            }
        };
        Delay { reason, kind, hint }
    }
}
