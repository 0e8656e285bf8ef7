//! HTCondor. Each pilot is a cluster of one job, so its id is a plain number.

mod commands;
mod description;
mod job;
mod lines;
mod pilots;
mod queue;
mod slots;
mod spec;

use crate::backend::{Backend, SchedulerInfo};
use crate::types::{FleetRequest, Job, JobState, Listing, Offer, PilotOrder, ProbeState, Refusal};
use async_trait::async_trait;
use description::Description;
use scavenge_common::finding::Finding;
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use std::path::Path;

pub struct HtCondor;

#[async_trait]
impl Backend for HtCondor {
    fn info(&self) -> &'static SchedulerInfo {
        &commands::INFO
    }

    fn own_site(&self) -> Site {
        commands::own_site()
    }

    fn current_job(&self) -> Option<Job> {
        job::current()
    }

    async fn spec(&self, request: &FleetRequest<'_>) -> Result<FleetSpec, Problem> {
        spec::of(request).await
    }

    fn preview(&self, spec: &FleetSpec) -> String {
        format!("condor_submit, with the lines\n{}", spec.arguments.join("\n"))
    }

    async fn try_out(&self, spec: &FleetSpec) -> Result<(), Refusal> {
        Description::like_a_pilot(spec, &["/bin/sh".into()])?.try_out(&spec.site).await?;
        slots::check_fit(spec).await
    }

    async fn submit(&self, pool: &Pool, order: &PilotOrder) -> Result<JobId, Refusal> {
        pilots::submit(pool, order).await
    }

    async fn list(&self, pool: &Pool, site: &Site) -> Result<Listing, Refusal> {
        pilots::list(pool, site).await
    }

    async fn cancel(
        &self,
        pool: &Pool,
        site: &Site,
        fleet: &Name,
        jobs: &[JobId],
        only_if_pending: bool,
    ) -> Result<(), Refusal> {
        pilots::cancel(pool, site, fleet, jobs, only_if_pending).await
    }

    async fn offers(&self, _: &FleetRequest<'_>) -> Result<Vec<Offer>, Refusal> {
        slots::offers(&commands::own_site()).await
    }

    async fn advice(&self, spec: &FleetSpec) -> Vec<Finding> {
        slots::advice(spec).await
    }

    async fn start_probes(
        &self,
        spec: &FleetSpec,
        words: &[Text],
        folder: &Path,
    ) -> Result<Vec<JobId>, Refusal> {
        let probe = Description::like_a_pilot(spec, words)?.logging_to("$(Cluster).log");
        Ok(vec![probe.with("batch_name", "scavenge_doctor").submit(&spec.site, folder).await?])
    }

    async fn probe_state(
        &self,
        spec: &FleetSpec,
        job: JobId,
    ) -> Result<Option<ProbeState>, Refusal> {
        let jobs = queue::jobs(&spec.site, &format!("ClusterId == {job}")).await?;
        Ok(jobs.first().and_then(|job| match job.state() {
            JobState::Over(_) => None,
            JobState::Pending(delay) => Some(ProbeState { word: "pending".into(), delay }),
            _ => Some(ProbeState { word: "running".into(), delay: None }),
        }))
    }

    async fn cancel_probe(&self, spec: &FleetSpec, job: JobId) {
        let _ = queue::remove(&spec.site, &format!("ClusterId == {job}")).await;
    }
}
