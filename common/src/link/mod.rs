//! Messages over ZeroMQ, behind the gate: a ROUTER at the coordinator, a DEALER at each peer.

mod dealer;
mod router;

pub use dealer::{HOW_TO_UPGRADE, Link, Unreachable};
pub use router::{Incoming, Peer, Router};

use crate::time::seconds;
use backon::{BackoffBuilder, ExponentialBuilder};
use std::path::Path;
use std::time::Duration;

/// The pauses between tries to connect. They never run out.
pub fn reconnect_pauses(longest: Duration) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(longest.min(seconds(2)))
        .with_jitter()
        .without_max_times()
        .build()
}

fn endpoint(socket: &Path) -> String {
    format!("ipc://{}", socket.display())
}
