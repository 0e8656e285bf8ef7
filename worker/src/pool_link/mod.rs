//! The worker's ties to its pool, apart from attempts' files: the coordinator's address and key,
//! the stop marker, the inbox, and starting a coordinator when there is none.

mod heal;
mod uplink;

pub use heal::NextStandby;
pub use uplink::{Outgoing, Uplink};

use scavenge_common::ids::WorkerId;
use scavenge_common::inbox::{self, Message};
use scavenge_common::pool::Pool;
use scavenge_common::protocol::client::Submission;
use scavenge_common::protocol::worker::DEFAULT_LEASE;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub struct PoolLink {
    pool: Pool,
    worker: WorkerId,
}

impl PoolLink {
    pub fn new(pool: Pool) -> Self {
        Self { pool, worker: WorkerId::random() }
    }

    pub fn is_stopped(&self) -> bool {
        self.pool.is_stopped()
    }

    /// The lease that the pool's latest coordinator gives its workers.
    pub fn lease(&self) -> Duration {
        self.pool.contact().map_or(DEFAULT_LEASE, |contact| contact.lease())
    }

    /// A pool whose coordinator is on loopback has all its workers on this host.
    pub fn is_on_one_host(&self) -> bool {
        let is_loopback =
            |it: &String| it.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
        self.pool.contact().is_some_and(|it| it.addresses.iter().all(is_loopback))
    }

    /// Returns once the message is in the inbox, on disk.
    pub fn post(&self, message: &Message) -> io::Result<()> {
        inbox::post(&self.pool, self.worker, message)
    }

    /// The submissions in those of a task's `letters` that no coordinator has taken yet.
    pub fn unread_submissions(&self, letters: Vec<OsString>) -> Vec<Submission> {
        inbox::unread_submissions(&self.pool, letters)
    }
}
