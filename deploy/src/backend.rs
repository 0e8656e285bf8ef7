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
    /// The scheduler's name, as `--scheduler` takes it.
    pub name: &'static str,
    pub title: &'static str,
    pub submitter: &'static str,
    pub lister: &'static str,
    /// The fleet options that the scheduler takes, beside those that every fleet has.
    pub options: &'static [&'static str],
    /// The hints for pilots that the scheduler rejects, and for pilots too small for their tasks.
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

/// One kind of scheduler. Every call that names a job also names its pool and fleet, as ids repeat
/// between clusters.
#[async_trait]
pub trait Backend: Sync {
    fn info(&self) -> &'static SchedulerInfo;

    /// The site that the scheduler's commands reach from this host.
    fn own_site(&self) -> Site;

    /// The job that this process runs in, if it belongs to this scheduler.
    fn current_job(&self) -> Option<Job>;

    /// Turns a request into a spec. The options that every fleet has are left at their defaults.
    async fn spec(&self, request: &FleetRequest<'_>) -> Result<FleetSpec, Problem>;

    /// How a pilot would be submitted, for a person to read.
    fn preview(&self, spec: &FleetSpec) -> String;

    /// Asks whether the scheduler would take such a pilot, and leaves no job behind.
    async fn try_out(&self, spec: &FleetSpec) -> Result<(), Refusal>;

    async fn submit(&self, pool: &Pool, order: &PilotOrder) -> Result<JobId, Refusal>;

    /// Lists the pool's pilots. An error means that they are unknown, never that there are none.
    async fn list(&self, pool: &Pool, site: &Site) -> Result<Listing, Refusal>;

    async fn cancel(
        &self,
        pool: &Pool,
        site: &Site,
        fleet: &Name,
        jobs: &[JobId],
        only_if_pending: bool,
    ) -> Result<(), Refusal>;

    /// Whether the scheduler can keep a pilot from starting until the fleet's others have ended.
    fn allows_a_standby(&self, _: &FleetSpec) -> bool {
        false
    }

    /// Keeps a standby from starting for the given time. With `None` it becomes an ordinary pilot.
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

    /// Lists the GPUs on offer, for `idle`. Only the options that say where to look count.
    async fn offers(&self, request: &FleetRequest<'_>) -> Result<Vec<Offer>, Refusal>;

    /// Explains what the site's settings mean for such pilots, for `doctor`.
    async fn advice(&self, spec: &FleetSpec) -> Vec<Finding>;

    /// Starts probes for `doctor`: jobs like a pilot that run `words` instead, and print to
    /// `JOB.log` in `folder`.
    async fn start_probes(
        &self,
        spec: &FleetSpec,
        words: &[Text],
        folder: &Path,
    ) -> Result<Vec<JobId>, Refusal>;

    /// The state of a probe, or `None` once it has ended.
    async fn probe_state(
        &self,
        spec: &FleetSpec,
        job: JobId,
    ) -> Result<Option<ProbeState>, Refusal>;

    async fn cancel_probe(&self, spec: &FleetSpec, job: JobId);
}
