//! What a coordinator asks of the scheduler at one site.

use crate::slurm::{listing, memory, options, pilots};
use crate::terms::{Listing, Order, Refusal};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use std::time::Duration;

/// Every call that names a job also names its pool and fleet, as ids repeat between clusters.
pub struct Scheduler<'a> {
    pub pool: &'a Pool,
    pub site: &'a Site,
}

impl Scheduler<'_> {
    pub async fn submit(&self, order: &Order) -> Result<JobId, Refusal> {
        pilots::submit(self.pool, order).await
    }

    /// An error means unknown, never none.
    pub async fn list(&self) -> Result<Listing, Refusal> {
        pilots::list(self.pool, self.site).await
    }

    pub async fn cancel(
        &self,
        fleet: &Name,
        jobs: &[JobId],
        only_if_pending: bool,
    ) -> Result<(), Refusal> {
        pilots::cancel(self.pool, self.site, fleet, jobs, only_if_pending).await
    }

    /// Keeps a standby from starting for so long. With `None` it becomes a pilot like any other.
    pub async fn hold_back(&self, job: JobId, time: Option<Duration>) -> Result<(), Refusal> {
        pilots::hold_back(self.site, job, time).await
    }
}

/// Asks whether it would take such a pilot, and leaves no job behind.
pub async fn try_out(spec: &FleetSpec) -> Result<(), Refusal> {
    pilots::try_out(spec).await
}

/// Whether the user's own options leave room for those that hold a standby back.
pub fn allows_a_standby(spec: &FleetSpec) -> bool {
    spec.heals && !options::sets_a_start(&spec.sbatch)
}

/// The name of the place that the pilots go to, if their options give one.
pub fn place_of(spec: &FleetSpec) -> Option<&str> {
    options::partition(&spec.sbatch)
}

/// Whether the same order with less memory might have been taken.
pub fn is_too_large(order: &Order, refusal: &Refusal) -> bool {
    order.memory.is_some() && matches!(refusal, Refusal::Rejected(it) if memory::is_refused(it))
}

/// Whether a pilot's log shows that it was ended from outside.
pub fn shows_eviction(log: &str) -> bool {
    log.contains(crate::terms::WARNED) || log.lines().any(listing::tells_of_an_eviction)
}
