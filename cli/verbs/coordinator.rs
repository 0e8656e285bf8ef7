use crate::locate::Location;
use crate::options;
use clap::Args;
use scavenge_common::problem::Problem;
use scavenge_common::process::own_program;
use scavenge_common::time::seconds;
use scavenge_coordinator::{Outcome, Settings};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::time::Duration;

#[derive(Args)]
pub struct Coordinator {
    /// Where to listen; port 0 takes any free one
    #[arg(long, value_name = "ADDR", env = "SCAVENGE_LISTEN", default_value = "0.0.0.0:0", value_parser = address)]
    listen: SocketAddr,
    /// A host or HOST:PORT at which workers reach it (repeatable) [default: all of this host's]
    #[arg(long, value_name = "ADDR")]
    advertise: Vec<String>,
    /// How long a worker may be silent before its tasks run elsewhere
    #[arg(long, value_name = "D", env = "SCAVENGE_LEASE", default_value = "60s", value_parser = lease)]
    lease: Duration,
    #[arg(long, hide = true)]
    detached: bool,
}

impl Coordinator {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let Self { listen, advertise, lease, detached } = self;
        let pool = if detached { location.open() } else { location.open_or_create() }?;
        super::become_a_daemon(detached.then(|| pool.coordinator_log()));
        match scavenge_coordinator::run(&pool, Settings { listen, advertise, lease, detached })
            .await?
        {
            Outcome::AlreadyOwned if !detached => {
                let owner =
                    pool.contact().map(|it| format!(", on {} with pid {}", it.host, it.pid));
                let cause =
                    format!("the pool already has a coordinator{}", owner.unwrap_or_default());
                Err(Problem::pool(cause, "use that one, or end it first with `scavenge stop`")
                    .into())
            }
            Outcome::AlreadyOwned | Outcome::Finished => Ok(()),
            Outcome::DiskFull => {
                tracing::warn!("the store could not be written for lack of space; starting afresh");
                std::thread::sleep(seconds(1));
                Err(std::process::Command::new(own_program()?)
                    .args(std::env::args_os().skip(1))
                    .exec()
                    .into())
            }
        }
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let resolved = text.to_socket_addrs().or_else(|_| (text, 0).to_socket_addrs());
    resolved.ok().and_then(|mut all| all.next()).ok_or("write it as HOST:PORT, as in 0.0.0.0:0")
}

fn lease(text: &str) -> Result<Duration, String> {
    Some(options::duration(text)?)
        .filter(|it| *it >= seconds(1))
        .ok_or("a lease is at least 1s".into())
}
