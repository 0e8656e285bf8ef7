use super::provide::Workers;
use super::submit;
use crate::client::Client;
use crate::freeze::Draft;
use crate::local::LocalOptions;
use crate::locate::Location;
use crate::options::{FleetOptions, TaskOptions};
use crate::render::print;
use crate::sources::Source;
use clap::{Args, value_parser};
use scavenge_common::fleet::MOST_PILOTS;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Placement, Submission};
use scavenge_common::protocol::view::Status;
use scavenge_deploy::scheduler;
use scavenge_deploy::types::Job;

#[derive(Args)]
pub struct Run {
    /// Keep N pilots in Slurm or HTCondor while there is work for them
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MOST_PILOTS)))]
    #[arg(conflicts_with_all = ["local", "slots", "devices"])]
    pilots: Option<u32>,
    /// Run the tasks on this machine
    #[arg(long, conflicts_with = "fleet")]
    local: bool,
    /// How many tasks run here at once [default: one for each GPU, or else for each CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "fleet")]
    slots: Option<u32>,
    /// The GPUs to use here [default: all that are visible]
    #[arg(long, value_name = "A,B", conflicts_with = "fleet")]
    devices: Option<String>,
    /// Return once the tasks are on disk and their workers are on the way, printing as `submit` does
    #[arg(long)]
    no_wait: bool,
    /// Print one JSON document at the end
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    options: TaskOptions,
    #[command(flatten)]
    fleet_options: FleetOptions,
}

impl Run {
    pub async fn run(mut self, location: Location) -> anyhow::Result<()> {
        let location = self.options.location(location);
        let is_local = self.local || self.slots.is_some() || self.devices.is_some();
        let local = is_local.then(|| LocalOptions {
            slots: self.slots,
            devices: self.devices.clone(),
            yields: self.fleet_options.take_yield(),
        });
        self.pilots = self.pilots.or(self.fleet_options.implied_count().filter(|_| !is_local));
        if self.pilots.is_none() && self.fleet_options.are_given() {
            let hint = "say how many to keep with --pilots N, in place of any --local; --yield needs --ssh or --local";
            return Err(Problem::usage(
                "fleet options describe pilots, but none are asked for",
                hint,
            )
            .into());
        }
        let mut draft = self.options.draft(&self.source, &location).await?;
        if self.options.dry_run {
            return self.predict(&location, local, draft).await;
        }
        let workers = self.workers(&location, local, &mut draft.submission).await?;
        let mut provided = workers.provide(&location, draft).await?;
        if !self.no_wait {
            return provided.watch(self.json).await;
        }
        provided.leave()?;
        match self.json {
            true => submit::print_summary(&provided.name, Some(&provided.summary)),
            false => Ok(print(provided.name)?),
        }
    }

    async fn predict(
        &self,
        location: &Location,
        local: Option<LocalOptions>,
        mut draft: Draft,
    ) -> anyhow::Result<()> {
        if self.pilots.is_some() {
            let needs = draft.greatest_needs();
            self.fleet_options.show(location, self.options.fleet.as_ref(), needs).await?;
        }
        // People read their commands before they think of where those will run.
        if self.pilots.is_some() || local.is_some() || self.options.fleet.is_some() {
            let workers = self.workers(location, local, &mut draft.submission).await?;
            workers.place(location, &mut draft).await?;
        }
        super::dry_run::predict(location, draft).await
    }

    async fn workers(
        &self,
        location: &Location,
        local: Option<LocalOptions>,
        work: &mut Submission,
    ) -> anyhow::Result<Workers> {
        if let Some(count) = self.pilots {
            let (fleet, options) = (self.options.fleet.clone(), self.fleet_options.clone().into());
            return Ok(Workers::Pilots { count, fleet, options });
        } else if let Some(options) = local {
            return Ok(Workers::Local(options));
        }
        let status = match location.existing() {
            Ok(Some(pool)) => Client::new(pool).status().await?,
            _ => Status::default(),
        };
        if self.runs_locally(&status)? {
            return Ok(Workers::Local(LocalOptions::default()));
        }
        let was_local = status.batches.iter().any(|it| it.name == work.spec.name && it.local);
        if was_local && work.placement == Placement::AsBefore {
            work.placement = Placement::Anywhere;
        }
        Ok(Workers::Existing)
    }

    /// Whether to run on this machine when no option says where. The pool's own fleets and
    /// workers come first.
    fn runs_locally(&self, status: &Status) -> anyhow::Result<bool> {
        let fleets =
            status.fleets.iter().filter(|fleet| fleet.size > 0).map(|fleet| Some(&fleet.name));
        let workers = status.worker_list.iter().filter(|it| !it.local).map(|it| it.fleet.as_ref());
        let mut providers = fleets.chain(workers);
        match &self.options.fleet {
            Some(fleet) if providers.any(|name| name == Some(fleet)) => Ok(false),
            Some(fleet) => {
                let cause = format!("there is no fleet {fleet} with pilots");
                Err(Problem::usage(cause, "make it with --pilots N and its fleet options").into())
            }
            None if providers.next().is_some() => Ok(false),
            None => match scheduler::installed().filter(|_| Job::current().is_none()) {
                Some(scheduler) => Err(Problem::usage(
                    format!("the pool has no workers, and this looks like a login node of {}", scheduler.info().title),
                    "add --pilots N and its fleet options to run on the cluster, or --local to run here",
                )
                .into()),
                None => Ok(true),
            },
        }
    }
}
