//! The pilots for a job: those that are at work on such jobs already, or else a new order.

use super::{Caller, Job};
use crate::client::{Client, answer_of};
use crate::locate::Location;
use crate::options::{FleetOptions, duration, time_limit};
use clap::{Args, value_parser};
use scavenge_common::fleet::{JobPilots, MOST_PILOTS};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Placement, Query};
use scavenge_common::seats::Needs;
use scavenge_deploy::backend::Backend;
use scavenge_deploy::slurm::{Slurm, commands, options};
use std::time::Duration;

const USUAL_SIZE: u32 = 50;

#[derive(Args)]
#[group(skip)]
pub struct PilotOptions {
    /// Keep up to N pilots in Slurm, each running one job after another [default: 50]
    #[arg(long, value_name = "N", conflicts_with_all = ["local", "slots"])]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MOST_PILOTS)))]
    pilots: Option<u32>,
    /// Each pilot's time limit, as in 12h [default: four times --time and at least an hour, as far as the site allows]
    #[arg(long, value_name = "D", value_parser = time_limit)]
    pilot_time: Option<Duration>,
    /// How long a pilot waits for work before it ends [default: 10s]
    #[arg(long, value_name = "D", value_parser = duration)]
    idle_exit: Option<Duration>,
}

impl PilotOptions {
    /// What the job asks of its pilots. A script cannot give these options to `sbatch`, so a job
    /// that another job submits has that one's.
    pub fn for_job(&self, job: &Job, caller: Option<&Caller>) -> Result<JobPilots, Problem> {
        let (arguments, job_time) = (job.resources.for_pilots.clone(), job.resources.time);
        if self.pilot_time.is_some_and(|time| Some(time) < job_time) {
            let cause = "--pilot-time is less than the job's own --time";
            return Err(Problem::usage(cause, "give the pilots more, or the job less"));
        }
        let fleet = caller.and_then(|caller| caller.fleet.as_ref());
        let callers = fleet.and_then(|fleet| fleet.for_jobs.as_ref());
        let callers_time = callers.and_then(|it| it.pilot_time).filter(|it| Some(*it) >= job_time);
        Ok(JobPilots {
            site: match (options::cluster(&arguments)?, fleet) {
                (None, Some(fleet)) => fleet.site.clone(),
                (cluster, _) => commands::site(cluster),
            },
            arguments,
            job_time,
            pilot_time: self.pilot_time.or(callers_time),
            idle_exit: self.idle_exit.or(callers.and_then(|it| it.idle_exit)),
            size: self.pilots.or(fleet.is_none().then_some(USUAL_SIZE)),
            nesting: callers.map_or(0, |it| it.nesting)
                + u32::from(fleet.is_some() && job.line.has("wait")),
        })
    }
}

/// Where a job that has `asked` for these pilots runs. Slurm is called only for a new order, so a
/// loop of jobs costs it nothing.
pub async fn place(
    location: &Location,
    client: Option<&mut Client>,
    asked: JobPilots,
    needs: Needs,
) -> anyhow::Result<Placement> {
    if let Some(client) = client
        && client.connect().await?
    {
        let query = Query::JobFleet(asked.clone().into());
        if let Some(fleet) = answer_of!(JobFleet, client.query(query).await?) {
            return Ok(Placement::Fleet(fleet));
        }
    }
    if !Slurm.info().is_installed() {
        let hint = "run this on the cluster's login node, or add --local to run the jobs here";
        anyhow::bail!(Problem::usage("there is no sbatch on PATH", hint));
    }
    let options = FleetOptions::for_jobs(&asked);
    let (mut order, _) =
        options.order(location, None, asked.size.unwrap_or(USUAL_SIZE), needs).await?;
    order.spec.site = asked.site.clone();
    order.spec.for_jobs = Some(asked);
    Ok(Placement::Pilots(order.into()))
}
