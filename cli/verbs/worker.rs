use crate::locate::Location;
use crate::options;
use clap::{Args, value_parser};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_worker::Settings;
use std::time::Duration;

// Queued pilots carry the hidden flags in their scripts, so a later release must keep them too.
#[derive(Args)]
pub struct Worker {
    /// The GPUs to use [default: what its job was granted, and outside a job all that NVML finds]
    #[arg(long, value_name = "A,B")]
    devices: Option<String>,
    /// How many tasks may run at once, whatever the number of CPUs
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// End after this long, as in 4h or 4:00:00 [default: with the Slurm job]
    #[arg(long, value_name = "T", value_parser = options::time_limit)]
    time: Option<Duration>,
    /// End after this long with nothing to do [default: 5m in a job, otherwise never]
    #[arg(long, value_name = "D", value_parser = options::duration)]
    idle_exit: Option<Duration>,
    /// Also run the batches that are tied to this fleet
    #[arg(long, value_name = "NAME")]
    fleet: Option<Name>,
    /// Start a coordinator on this node if the pool's own dies
    #[arg(long)]
    heal: bool,
    /// How much of staged files to keep on this node [default: a quarter of the free room, up to 20G]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    cache: Option<u64>,
    /// Leave a GPU that another process uses alone, until it has been idle for D [default: 5m]
    #[arg(long = "yield", value_name = "D", value_parser = options::duration)]
    #[arg(num_args = 0..=1, default_missing_value = "5m")]
    yields: Option<Duration>,
    #[arg(long, hide = true)]
    pilot: bool,
    #[arg(long, hide = true)]
    expect_gpus: bool,
    #[arg(long, hide = true, value_parser = options::stored_spec)]
    standby_of: Option<FleetSpec>,
    #[arg(long, hide = true)]
    local: bool,
    #[arg(long, hide = true)]
    detached: bool,
}

impl Worker {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let pool = location.open().map_err(|problem| match self.pilot {
            true => Problem::pool(
                format!("this node does not see the pool: {}", problem.cause),
                "put the pool on a file system that every node shares",
            ),
            false => problem,
        })?;
        super::become_a_daemon(self.detached.then(|| pool.local_worker_log()));
        let Self {
            devices, slots, time, idle_exit, fleet, heal, pilot, expect_gpus, local, ..
        } = self;
        let settings = Settings {
            devices,
            slots,
            time,
            idle_exit,
            fleet,
            pilot,
            local,
            expect_gpus,
            heal,
            standby_of: self.standby_of,
            cache_bytes: self.cache,
            yields: self.yields,
        };
        scavenge_worker::run(pool, settings).await
    }
}
