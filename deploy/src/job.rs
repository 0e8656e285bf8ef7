//! What a pilot knows of itself.

use crate::slurm::{job, listener::GraceListener, site};
use crate::types::{Job, TimeStatus};
use crate::{by_hand, scheduler};
use scavenge_common::fleet::Site;
use scavenge_common::process_settings::Ulimit;
use scavenge_common::time::Timestamp;

impl Job {
    pub fn current() -> Option<Self> {
        // Slurm is asked last of these, as a site may run HTCondor inside Slurm jobs.
        scheduler::ALL.iter().rev().find_map(|it| it.current_job()).or_else(by_hand::current_job)
    }

    pub async fn time_status(&self) -> TimeStatus {
        if self.is_slurms { job::time_status(self.id).await } else { TimeStatus::TimeLeft(None) }
    }

    /// Whether the job's node is being taken back. `None` if the scheduler does not say.
    pub async fn is_preempted(&self) -> Option<bool> {
        if self.is_slurms { job::is_preempted(self.id).await } else { None }
    }

    /// When the time ends that a preemption has left the job. `None` if the scheduler does not say.
    pub async fn end_of_grace(&self) -> Option<Timestamp> {
        if self.is_slurms { job::end_of_grace(self.id).await } else { None }
    }

    /// Starts to listen for Slurm's GraceTime. `None` if this process is sent the warning itself.
    pub fn listen_for_grace(&self) -> Option<GraceListener> {
        (self.is_slurms && !job::is_in_a_step()).then(GraceListener::start)
    }

    /// Those of a submitter's `ulimit`s that a job here would inherit. `None` if the scheduler has
    /// no rule for that.
    pub async fn propagated_ulimits(&self) -> Option<Vec<Ulimit>> {
        if !self.is_slurms {
            return None;
        }
        let configuration = site::configuration(&Site::default()).await;
        Some(configuration.map_or(Vec::new(), |it| site::propagated(&it)))
    }
}
