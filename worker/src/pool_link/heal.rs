//! Starting a coordinator on this node, when the pool has lost its own.

use super::PoolLink;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::link::Link;
use scavenge_common::pool::Pool;
use scavenge_common::process;
use scavenge_common::time::seconds;
use scavenge_deploy::scheduler::Scheduler;
use scavenge_deploy::types::PilotOrder;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::process::Child;
use tokio::time::timeout;

impl PoolLink {
    /// Starts a coordinator on this node. Several workers may do this at once. One coordinator gets
    /// the pool, and the others exit.
    pub fn host_coordinator(&self) -> io::Result<Child> {
        let pool = &self.pool;
        let mut command = process::detached("coordinator", pool.root(), &pool.coordinator_log())?;
        // An address of the login node's cannot be bound here.
        let listen =
            std::env::var("SCAVENGE_LISTEN").ok().and_then(|it| it.parse::<SocketAddr>().ok());
        if !listen
            .is_some_and(|address| address.ip().is_loopback() || address.ip().is_unspecified())
        {
            command.env_remove("SCAVENGE_LISTEN");
        }
        if let Some(contact) = pool.contact() {
            command.env("SCAVENGE_LEASE", format!("{}ms", contact.lease_ms));
        }
        command.spawn()
    }
}

/// The standby that a standby submits when it finds no coordinator. Taking over takes a lease, and
/// this pilot may be preempted before that has passed.
pub struct NextStandby {
    pool: Pool,
    order: PilotOrder,
    pub job: JobId,
}

impl NextStandby {
    pub async fn if_needed(
        PoolLink { pool, .. }: &PoolLink,
        fleet: Name,
        spec: FleetSpec,
    ) -> Option<Self> {
        if let Ok(Ok(_)) = timeout(seconds(3), Link::connect(pool, Duration::ZERO)).await {
            return None;
        }
        let standby = Some(Duration::ZERO);
        let order =
            PilotOrder { fleet, spec, exclude: Vec::new(), shortest: None, memory: None, standby };
        let submitted = Scheduler { pool, site: &order.spec.site }.submit(&order).await;
        let job =
            submitted.inspect_err(|it| tracing::warn!("no standby follows: {}", it.message()));
        Some(Self { pool: pool.clone(), order, job: job.ok()? })
    }

    /// Cancels the standby, for a pool that cannot be restarted, where each standby would only
    /// submit the next.
    pub async fn cancel(self) {
        let Self { pool, order, job } = &self;
        let _ =
            Scheduler { pool, site: &order.spec.site }.cancel(&order.fleet, &[*job], true).await;
    }
}
