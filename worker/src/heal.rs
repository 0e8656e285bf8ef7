//! Starting a coordinator on this node, when the pool has lost its own.

use scavenge_common::pool::Pool;
use scavenge_common::process;
use std::io;
use std::net::SocketAddr;
use tokio::process::Child;

/// Several workers may do this at once. One coordinator gets the pool, and the others exit.
pub fn host_coordinator(pool: &Pool) -> io::Result<Child> {
    let mut command = process::detached("coordinator", pool.root(), &pool.coordinator_log())?;
    // An address of the login node's cannot be bound here.
    let listen = std::env::var("SCAVENGE_LISTEN").ok().and_then(|it| it.parse::<SocketAddr>().ok());
    if !listen.is_some_and(|address| address.ip().is_loopback() || address.ip().is_unspecified()) {
        command.env_remove("SCAVENGE_LISTEN");
    }
    if let Some(contact) = pool.contact() {
        command.env("SCAVENGE_LEASE", format!("{}ms", contact.lease_ms));
    }
    command.spawn()
}
