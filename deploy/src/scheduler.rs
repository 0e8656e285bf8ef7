//! Which scheduler a site has, and what a coordinator asks of it.

use crate::backend::Backend;
use crate::htcondor::HtCondor;
use crate::slurm::{Slurm, listing, memory};
use crate::ssh::Ssh;
use crate::types::{Listing, PilotOrder, Refusal};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use std::path::PathBuf;
use std::time::Duration;

pub const ALL: [&dyn Backend; 3] = [&Slurm, &HtCondor, &Ssh];

pub fn named(name: &str) -> Option<&'static dyn Backend> {
    ALL.into_iter().find(|it| it.info().name == name)
}

pub fn at(site: &Site) -> &'static dyn Backend {
    site.scheduler().and_then(named).unwrap_or(&Slurm)
}

/// The scheduler that this host submits to. It is never SSH, which has to be told its hosts.
pub fn installed() -> Option<&'static dyn Backend> {
    ALL.into_iter().find(|it| it.info().is_installed() && !it.info().options.contains(&"ssh"))
}

pub struct Scheduler<'a> {
    pub pool: &'a Pool,
    pub site: &'a Site,
}

impl Scheduler<'_> {
    pub async fn submit(&self, order: &PilotOrder) -> Result<JobId, Refusal> {
        at(self.site).submit(self.pool, order).await
    }

    pub async fn list(&self) -> Result<Listing, Refusal> {
        at(self.site).list(self.pool, self.site).await
    }

    pub async fn cancel(
        &self,
        fleet: &Name,
        jobs: &[JobId],
        only_if_pending: bool,
    ) -> Result<(), Refusal> {
        at(self.site).cancel(self.pool, self.site, fleet, jobs, only_if_pending).await
    }

    pub async fn hold_back(&self, job: JobId, time: Option<Duration>) -> Result<(), Refusal> {
        at(self.site).hold_back(self.site, job, time).await
    }

    pub fn log(&self, job: JobId) -> PathBuf {
        at(self.site).log(self.pool, job)
    }
}

pub fn allows_a_standby(spec: &FleetSpec) -> bool {
    spec.heals && at(&spec.site).allows_a_standby(spec)
}

/// Whether the same order with less memory might have been taken.
pub fn is_too_large(order: &PilotOrder, refusal: &Refusal) -> bool {
    order.memory.is_some() && matches!(refusal, Refusal::Rejected(it) if memory::is_refused(it))
}

/// Whether a pilot's log shows that it was ended from outside.
pub fn shows_eviction(log: &str) -> bool {
    log.contains(crate::types::WARNED) || log.lines().any(listing::tells_of_an_eviction)
}
