//! Slurm, as one scheduler among others.

use super::{advice, commands, idle, job, options, pilots, probe, spec};
use crate::backend::{Backend, SchedulerInfo};
use crate::types::{FleetRequest, Job, Listing, Offer, PilotOrder, ProbeState, Refusal};
use async_trait::async_trait;
use scavenge_common::finding::Finding;
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::text::{Text, command_line};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Slurm;

#[async_trait]
impl Backend for Slurm {
    fn info(&self) -> &'static SchedulerInfo {
        &SchedulerInfo {
            name: "slurm",
            title: "Slurm",
            submitter: "sbatch",
            lister: "squeue",
            options: &[
                "clusters",
                "partition",
                "account",
                "qos",
                "constraint",
                "gres",
                "cpus-per-task",
                "mem",
                "time",
                "sbatch",
                "no-time-min",
                "fallback",
            ],
            if_rejected: "`scavenge idle` lists each --partition, --account and --qos that you may use",
            if_too_small: "ask for less, or for larger pilots with --gres and --cpus-per-task",
        }
    }

    fn own_site(&self) -> Site {
        commands::site(None)
    }

    fn current_job(&self) -> Option<Job> {
        job::current()
    }

    async fn spec(&self, request: &FleetRequest<'_>) -> Result<FleetSpec, Problem> {
        spec::of(request).await
    }

    fn preview(&self, spec: &FleetSpec) -> String {
        let arguments = spec.arguments.iter().map(String::as_str);
        let words = ["sbatch"].into_iter().chain(arguments).chain(pilots::OUR_OPTIONS);
        command_line(&Vec::from_iter(words.map(Text::from))).to_string()
    }

    async fn try_out(&self, spec: &FleetSpec) -> Result<(), Refusal> {
        pilots::try_out(spec).await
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

    fn allows_a_standby(&self, spec: &FleetSpec) -> bool {
        !options::sets_a_start(&spec.arguments)
    }

    async fn hold_back(
        &self,
        site: &Site,
        job: JobId,
        time: Option<Duration>,
    ) -> Result<(), Refusal> {
        pilots::hold_back(site, job, time).await
    }

    fn log(&self, pool: &Pool, job: JobId) -> PathBuf {
        pool.pilot_logs().join(format!("{job}.log"))
    }

    fn place_of<'a>(&self, spec: &'a FleetSpec) -> Option<&'a str> {
        options::partition(&spec.arguments)
    }

    async fn offers(&self, request: &FleetRequest<'_>) -> Result<Vec<Offer>, Refusal> {
        let cluster = request.value("clusters");
        let mut offers = idle::offers(&commands::site(cluster)).await?;
        for offer in &mut offers {
            offer
                .options
                .extend(cluster.iter().flat_map(|it| ["--clusters", it]).map(String::from));
        }
        Ok(offers)
    }

    async fn advice(&self, spec: &FleetSpec) -> Vec<Finding> {
        advice::check(spec).await
    }

    async fn start_probes(
        &self,
        spec: &FleetSpec,
        words: &[Text],
        folder: &Path,
    ) -> Result<Vec<JobId>, Refusal> {
        Ok(vec![probe::submit(spec, words, folder).await?])
    }

    async fn probe_state(
        &self,
        spec: &FleetSpec,
        job: JobId,
    ) -> Result<Option<ProbeState>, Refusal> {
        probe::state(spec, job).await
    }

    async fn cancel_probe(&self, spec: &FleetSpec, job: JobId) {
        let _ = commands::ask("scancel", &spec.site, &[&job.to_string()]).await;
    }
}
