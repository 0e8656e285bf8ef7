//! What each scheduler provides.

use crate::types::{FleetRequest, Job, Listing, Offer, PilotOrder, ProbeState, Refusal};
use async_trait::async_trait;
use scavenge_common::finding::Finding;
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::process::on_own_path;
use scavenge_common::text::Text;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What messages and options say of a scheduler.
pub struct SchedulerInfo {
    /// As `--scheduler` takes it.
    pub name: &'static str,
    pub title: &'static str,
    pub submitter: &'static str,
    pub lister: &'static str,
    /// The fleet options that it takes, beside those that every fleet has.
    pub options: &'static [&'static str],
    /// The remedies for pilots that it rejects, and for pilots that are too small for their tasks.
    pub if_rejected: &'static str,
    pub if_too_small: &'static str,
}

impl SchedulerInfo {
    pub fn is_installed(&self) -> bool {
        on_own_path(self.submitter.as_ref()).is_some()
    }

    pub(crate) fn log(&self, pool: &Pool, job: JobId) -> PathBuf {
        pool.pilot_logs().join(format!("{}-{job}.log", self.name))
    }
}

/// Every call that names a job also names its pool and fleet, as ids repeat between clusters.
#[async_trait]
pub trait Backend: Sync {
    fn info(&self) -> &'static SchedulerInfo;

    /// The one that its commands reach from here.
    fn own_site(&self) -> Site;

    /// The job of its own that this process runs in.
    fn current_job(&self) -> Option<Job>;

    /// With the options that every fleet has left at their defaults.
    async fn spec(&self, request: &FleetRequest<'_>) -> Result<FleetSpec, Problem>;

    /// How a pilot would go in, for a person to read.
    fn preview(&self, spec: &FleetSpec) -> String;

    /// Asks whether it would take such a pilot, and leaves no job behind.
    async fn try_out(&self, spec: &FleetSpec) -> Result<(), Refusal>;

    async fn submit(&self, pool: &Pool, order: &PilotOrder) -> Result<JobId, Refusal>;

    /// An error means unknown, never none.
    async fn list(&self, pool: &Pool, site: &Site) -> Result<Listing, Refusal>;

    async fn cancel(
        &self,
        pool: &Pool,
        site: &Site,
        fleet: &Name,
        jobs: &[JobId],
        only_if_pending: bool,
    ) -> Result<(), Refusal>;

    /// Whether it can keep a pilot from starting until the fleet's others have ended.
    fn allows_a_standby(&self, _: &FleetSpec) -> bool {
        false
    }

    /// Keeps a standby from starting for so long. With `None` it becomes a pilot like any other.
    async fn hold_back(&self, _: &Site, _: JobId, _: Option<Duration>) -> Result<(), Refusal> {
        Err(Refusal::Rejected(format!("{} has no standbys", self.info().title)))
    }

    fn log(&self, pool: &Pool, job: JobId) -> PathBuf {
        self.info().log(pool, job)
    }

    /// What a fleet of these pilots is called, unless the user names it.
    fn place_of<'a>(&self, _: &'a FleetSpec) -> Option<&'a str> {
        Some(self.info().name)
    }

    fn most_pilots(&self, _: &FleetSpec) -> Option<u32> {
        None
    }

    /// For `idle`. Only the options that say where to look count.
    async fn offers(&self, request: &FleetRequest<'_>) -> Result<Vec<Offer>, Refusal>;

    /// For `doctor`: what the site's settings mean for such pilots.
    async fn advice(&self, spec: &FleetSpec) -> Vec<Finding>;

    /// For `doctor`: jobs like a pilot that run `words` instead, and print to `JOB.log` in `folder`.
    async fn start_probes(
        &self,
        spec: &FleetSpec,
        words: &[Text],
        folder: &Path,
    ) -> Result<Vec<JobId>, Refusal>;

    /// `None` once it has ended.
    async fn probe_state(
        &self,
        spec: &FleetSpec,
        job: JobId,
    ) -> Result<Option<ProbeState>, Refusal>;

    async fn cancel_probe(&self, spec: &FleetSpec, job: JobId);
}
