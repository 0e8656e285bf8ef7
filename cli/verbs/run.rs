use super::{stop, submit};
use crate::client::Client;
use crate::local::LocalWorker;
use crate::locate::Location;
use crate::missing::{Missing, QUICK};
use crate::options::{FleetOptions, TaskOptions, say_changes};
use crate::render::{print, say};
use crate::sources::Source;
use crate::watch::Watch;
use clap::{Args, value_parser};
use scavenge_common::batch::Limits;
use scavenge_common::fleet::MOST_PILOTS;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Placement, Selection};
use scavenge_common::protocol::view::Status;
use scavenge_common::seats::Needs;
use scavenge_common::text::counted;
use scavenge_deploy::slurm::commands;
use scavenge_deploy::terms::Job;

#[derive(Args)]
pub struct Run {
    /// Keep N pilots in Slurm while there is work for them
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
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        if self.pilots.is_none() && self.fleet_options.are_given() {
            let hint = "say how many to keep with --pilots N";
            return Err(Problem::usage(
                "fleet options describe pilots, but none are asked for",
                hint,
            )
            .into());
        }
        let mut draft = self.options.draft(&self.source, &location).await?;
        let needs = draft.greatest_needs();
        if self.options.dry_run {
            if self.pilots.is_some() {
                self.fleet_options.show(&location, self.options.fleet.as_ref(), needs).await;
            }
            return submit::print_commands(&location, draft).await;
        }
        let submission = &mut draft.submission;
        let name = submission.spec.name.clone();
        let may_grow = submission.spec.limits.after_each.as_ref().is_some_and(|it| it.gives_inputs);
        let asks_for_local = self.local || self.slots.is_some() || self.devices.is_some();
        let status = match location.existing() {
            Ok(Some(pool)) if self.pilots.is_none() && !asks_for_local => {
                Client::new(pool).status().await?
            }
            _ => Status::default(),
        };
        let is_local = asks_for_local || (self.pilots.is_none() && self.runs_locally(&status)?);
        let mut changes = None;
        if let Some(size) = self.pilots {
            let order =
                self.fleet_options.order(&location, self.options.fleet.clone(), size, needs);
            let (order, changed) = order.await?;
            changes = changed;
            let seats = order.spec.largest().seats_for(needs).saturating_mul(size);
            check_gang_fit(&submission.spec.limits, seats, "these pilots have")?;
            submission.placement = Placement::Pilots(order);
        } else if is_local {
            self.check_local_fit(&submission.spec.limits, needs)?;
            submission.placement = Placement::Local;
        } else if submission.placement == Placement::AsBefore
            && status.batches.iter().any(|batch| batch.name == name && batch.local)
        {
            submission.placement = Placement::Anywhere;
        }

        let mut client = Client::new(location.open_or_create()?);
        let mut receipt = submit::send(&mut client, draft).await?;
        let mut known_missing = Missing::default();
        if self.options.redo_missing {
            submit::redo_missing(&mut client, &name, &mut receipt).await?;
        } else if receipt.already_done > 0 {
            known_missing =
                Missing::among(&mut client, &submit::family(&name, &receipt), QUICK).await?;
            known_missing.warn();
        }
        stop::undo(&mut client).await?;
        if let Some((size, fleet)) = self.pilots.zip(receipt.fleet.as_ref()) {
            say_changes(fleet, changes);
            say(format!(
                "fleet {fleet}: up to {}; the work goes on if you log out",
                counted(size, "pilot")
            ));
        }
        let mut local =
            is_local.then(|| LocalWorker::new(client.pool.clone(), self.slots, self.devices));
        if self.no_wait {
            local.iter_mut().try_for_each(LocalWorker::provide)?;
            return if self.json {
                submit::print_receipt(&name, Some(&receipt))
            } else {
                Ok(print(name)?)
            };
        }
        let tasks =
            if may_grow { Selection::Batch(name) } else { Selection::Tasks(name, receipt.numbers) };
        Watch { client, tasks, local, json: self.json, told: receipt.warnings, known_missing }
            .until_the_end()
            .await
    }

    /// With no word on where to run, the pool's own fleets and workers come first.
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
            None if commands::is_installed() && Job::current().is_none() => Err(Problem::usage(
                "the pool has no workers, and this looks like a Slurm login node",
                "add --pilots N --partition P to run on the cluster, or --local to run here",
            )
            .into()),
            None => Ok(true),
        }
    }

    fn check_local_fit(&self, limits: &Limits, needs: Needs) -> Result<(), Problem> {
        let job = Job::current();
        let devices = scavenge_worker::discover_devices(self.devices.as_deref(), job.as_ref())?;
        let capacity = scavenge_worker::capacity(&devices, self.slots, job.as_ref());
        if let seats @ 1.. = capacity.seats_for(needs) {
            return check_gang_fit(limits, seats, "this machine has");
        }
        let hint = "ask for less, name this machine's GPUs with --devices, or use --pilots";
        Err(Problem::usage(
            format!("a task needs {needs}, but this machine has {}", capacity.beside(needs)),
            hint,
        ))
    }
}

fn check_gang_fit(limits: &Limits, seats: u32, who_has: &str) -> Result<(), Problem> {
    match limits.members() {
        size if size > seats => Err(Problem::usage(
            format!("a gang needs {size} seats at once, but {who_has} {seats}"),
            "provide more with --pilots, --gres or --slots, or ask for a smaller --gang",
        )),
        _ => Ok(()),
    }
}
