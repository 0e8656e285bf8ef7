use crate::options::FleetOptions;
use crate::render::{self, print, say};
use clap::Args;
use scavenge_common::problem::Problem;
use scavenge_common::seats::Needs;
use scavenge_common::text::{Text, command_line};
use scavenge_common::time::{brief, seconds};
use scavenge_deploy::scheduler;
use scavenge_deploy::types::Offer;
use std::path::Path;

#[derive(Args)]
pub struct Idle {
    /// The cluster, at a site that has several
    #[arg(long, value_name = "NAME")]
    clusters: Option<String>,
    /// Whom to ask [default: Slurm if there is an sbatch, else HTCondor]
    #[arg(long, value_name = "NAME", value_parser = scheduler::ALL.map(|it| it.info().name))]
    scheduler: Option<String>,
    /// Ask these machines, or those in a file
    #[arg(long, value_name = "HOST,HOST")]
    ssh: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Idle {
    pub async fn run(self) -> anyhow::Result<()> {
        let place = FleetOptions::of_a_place(self.scheduler, self.clusters, self.ssh);
        let scheduler = place.scheduler(None)?;
        let request = place.request(scheduler, Path::new("/"), Needs::default())?;
        let offers = scheduler.offers(&request).await.map_err(|refusal| {
            let cause =
                format!("{} does not answer:\n{}", scheduler.info().title, refusal.message());
            Problem::pool(cause, "try again later")
        })?;
        if self.json {
            return render::json(&offers);
        } else if offers.is_empty() {
            say(
                "no partition or machine that you may use has GPUs; at a site with several clusters, try --clusters",
            );
            return Ok(());
        }
        let header =
            ["PARTITION", "GPU", "FREE", "CPUS", "MEMORY", "TIME LIMIT", "PREEMPTED", "OPTIONS"];
        Ok(print(render::table(&header, offers.iter().map(row)))?)
    }
}

fn row(offer: &Offer) -> Vec<String> {
    let Offer { counts, preemption, .. } = offer;
    let preemption =
        preemption.as_ref().map(|it| match (it.mode.to_lowercase(), it.grace_seconds) {
            (mode, 0) => mode,
            (mode, grace) => format!("{mode} after {}", brief(seconds(grace.into()))),
        });
    let options = command_line(&Vec::from_iter(offer.options.iter().map(|it| Text::from(&**it))));
    vec![
        offer.partition.clone(),
        offer.gpu_type.clone().unwrap_or("any".into()),
        format!("{} of {}", counts.free_gpus, counts.gpus),
        counts.free_cpus.to_string(),
        render::bytes(counts.free_megabytes << 20),
        offer.time_limit_seconds.map_or("none".into(), |it| brief(seconds(it))),
        preemption.unwrap_or("never".into()),
        match offer.options.iter().any(|it| it == "--ssh") {
            true => options.to_string(),
            false => format!("--pilots {} {options}", counts.free_gpus.max(1)),
        },
    ]
}
