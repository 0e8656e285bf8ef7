//! `stop` and `resume`.

use crate::client::Client;
use crate::local::{LocalOptions, LocalWorker};
use crate::locate::Location;
use crate::render::{self, say};
use scavenge_common::fresh;
use scavenge_common::pool::{Pool, unwritable};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Request;
use scavenge_common::time::seconds;
use scavenge_deploy::scheduler::{self, Scheduler};
use scavenge_deploy::types::{JobEnd, JobState, Refusal};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

pub async fn stop(location: Location) -> anyhow::Result<()> {
    let mut client = Client::new(location.open()?);
    let pool = client.pool.clone();
    // The pool is marked first, so that nothing restarts the coordinator, and workers out of its
    // reach leave too.
    let mark = || pool.set_stopped(true);
    let spend_and_mark = |_| {
        pool.spend_reserve();
        mark()
    };
    mark().or_else(spend_and_mark).map_err(|error| unwritable(pool.root(), &error))?;
    client.upgrade().await?;
    if client.connect().await? {
        client.change(Request::Stop).await?;
        let resumed = async {
            while pool.is_stopped() {
                sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            () = wait_for_workers_to_leave(&mut client) => {}
            () = resumed => {}
        }
        let closed = Instant::now();
        while pool.is_stopped() && pool.contact().is_some() && closed.elapsed() < seconds(5) {
            sleep(Duration::from_millis(10)).await;
        }
    }
    if !pool.is_stopped() {
        // The coordinator may have heard the other command's `resume` before this `stop`.
        client.change(Request::Resume).await?;
        let cause = "another command has resumed the pool meanwhile, so it is not stopped";
        return Err(Problem::pool(cause, "`scavenge stop` again stops it").into());
    }
    if fresh::exists(&pool.pilot_logs())?
        && let Err(refusal) = cancel_pilots(&pool).await
    {
        let hint = "any that are left will exit as soon as they see that the pool is stopped";
        render::warn(&Problem::pool(
            format!("cannot cancel the pilots:\n{}", refusal.message()),
            hint,
        ));
    }
    say("the pool is stopped, and its queue kept; `scavenge resume` starts it again");
    Ok(())
}

async fn wait_for_workers_to_leave(client: &mut Client) {
    let mut leaving = std::pin::pin!(client.wait_for_coordinator_exit());
    if timeout(seconds(3), &mut leaving).await.is_err() {
        say("waiting for the workers to hand their tasks back");
        leaving.await;
    }
}

async fn cancel_pilots(pool: &Pool) -> Result<(), Refusal> {
    let fleets = Client::new(pool.clone()).status().await.map(|it| it.fleets).unwrap_or_default();
    let mut sites = BTreeSet::from_iter(fleets.into_iter().map(|fleet| fleet.site));
    // A damaged store names no site, nor does one whose fleets have been removed.
    if sites.is_empty() {
        sites.extend(
            scheduler::ALL.iter().filter(|it| it.info().is_installed()).map(|it| it.own_site()),
        );
    }
    let mut outcome = Ok(());
    for site in &sites {
        outcome = outcome.and(cancel_all(Scheduler { pool, site }).await);
    }
    outcome
}

async fn cancel_all(scheduler: Scheduler<'_>) -> Result<(), Refusal> {
    let mut live = scheduler.list().await?.pilots;
    live.retain(|pilot| !matches!(pilot.state, JobState::Over(end) if end != JobEnd::Unreachable));
    live.sort_by(|one, other| one.fleet.cmp(&other.fleet));
    for pilots in live.chunk_by(|one, other| one.fleet == other.fleet) {
        let jobs = Vec::from_iter(pilots.iter().map(|pilot| pilot.job));
        scheduler.cancel(&pilots[0].fleet, &jobs, false).await?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Resume {
    /// Also start this machine's worker, for the batches that were run locally
    #[arg(long)]
    local: bool,
    /// How many tasks run here at once; implies --local
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// The GPUs to use here; implies --local
    #[arg(long, value_name = "A,B")]
    devices: Option<String>,
    /// Leave a GPU that another process uses alone, until it has been idle for D; implies --local [default: 5m]
    #[arg(long = "yield", value_name = "D", value_parser = crate::options::duration)]
    #[arg(num_args = 0..=1, default_missing_value = "5m")]
    yields: Option<Duration>,
}

impl Resume {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        client.upgrade().await?;
        undo(&mut client).await?;
        let Self { local, slots, devices, yields } = self;
        if local || slots.is_some() || devices.is_some() || yields.is_some() {
            LocalWorker::new(client.pool.clone(), LocalOptions { slots, devices, yields })
                .provide()?;
        }
        let status = client.status().await?;
        say(format!("the pool is running: {}", render::counts(status.tasks, status.finishing)));
        Ok(())
    }
}

pub async fn undo(client: &mut Client) -> anyhow::Result<()> {
    // The coordinator starts first, so that a damaged pool stays as it is.
    client.connect_or_start().await?;
    client.pool.set_stopped(false).map_err(|error| unwritable(client.pool.root(), &error))?;
    client.change(Request::Resume).await.map(drop)
}

pub fn mention_if_stopped(pool: &Pool) {
    if pool.is_stopped() {
        say("the pool is stopped; nothing runs until `scavenge resume`");
    }
}
