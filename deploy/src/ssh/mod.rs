//! Machines that the user reaches with `ssh`. Each runs one pilot at most, which is detached from
//! the connection that started it, so that a dropped one stops nothing.

mod hosts;
mod pilots;
mod register;
mod remote;

use crate::backend::{Backend, SchedulerInfo};
use crate::types::{FleetRequest, Job, Listing, Offer, PilotOrder, ProbeState, Refusal};
use async_trait::async_trait;
use futures_util::future::join_all;
use scavenge_common::finding::{Finding, Level};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use std::path::Path;

pub struct Ssh;

#[async_trait]
impl Backend for Ssh {
    fn info(&self) -> &'static SchedulerInfo {
        &remote::INFO
    }

    fn own_site(&self) -> Site {
        Site::of(self.info().name, Default::default())
    }

    fn current_job(&self) -> Option<Job> {
        pilots::current()
    }

    async fn spec(&self, request: &FleetRequest<'_>) -> Result<FleetSpec, Problem> {
        hosts::spec(request).await
    }

    fn preview(&self, spec: &FleetSpec) -> String {
        format!("a worker on each of {}, started with ssh", spec.arguments.join(", "))
    }

    async fn try_out(&self, spec: &FleetSpec) -> Result<(), Refusal> {
        hosts::try_out(spec).await
    }

    async fn submit(&self, pool: &Pool, order: &PilotOrder) -> Result<JobId, Refusal> {
        pilots::submit(pool, order).await
    }

    async fn list(&self, pool: &Pool, _: &Site) -> Result<Listing, Refusal> {
        pilots::list(pool).await
    }

    async fn cancel(
        &self,
        pool: &Pool,
        _: &Site,
        fleet: &Name,
        jobs: &[JobId],
        only_if_pending: bool,
    ) -> Result<(), Refusal> {
        // An SSH pilot is never pending: it has started by the time that it has an id.
        if only_if_pending { Ok(()) } else { pilots::cancel(pool, fleet, jobs).await }
    }

    fn most_pilots(&self, spec: &FleetSpec) -> Option<u32> {
        spec.arguments.len().try_into().ok()
    }

    async fn offers(&self, request: &FleetRequest<'_>) -> Result<Vec<Offer>, Refusal> {
        hosts::offers(request).await
    }

    async fn advice(&self, spec: &FleetSpec) -> Vec<Finding> {
        let meaning = "it would be left out; if it should have GPUs, check `nvidia-smi` there";
        spec.left_out.iter().map(|it| Level::Note.of(it, meaning)).collect()
    }

    /// Runs one probe on each host. They have all ended when this returns.
    async fn start_probes(
        &self,
        spec: &FleetSpec,
        words: &[Text],
        folder: &Path,
    ) -> Result<Vec<JobId>, Refusal> {
        let probe = async |(job, host): (JobId, &String)| {
            let script = remote::exec_script(folder, &pilots::mark("doctor", job, host), words, "");
            let printed = remote::run(host, &script).await.unwrap_or_else(|it| it.message().into());
            let written = std::fs::write(folder.join(format!("{job}.log")), printed);
            written.map(|()| job).map_err(|error| Refusal::NotNow(error.to_string()))
        };
        join_all((1..).map(JobId).zip(&spec.arguments).map(probe)).await.into_iter().collect()
    }

    async fn probe_state(&self, _: &FleetSpec, _: JobId) -> Result<Option<ProbeState>, Refusal> {
        Ok(None)
    }

    async fn cancel_probe(&self, _: &FleetSpec, _: JobId) {}
}
