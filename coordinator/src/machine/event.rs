//! What the machine is told.

use super::calls::Outcome;
use super::format::ChoreId;
use scavenge_common::fleet::Site;
use scavenge_common::ids::WorkerId;
use scavenge_common::inbox::Letter;
use scavenge_common::protocol::client::{Request, RequestId};
use scavenge_common::protocol::worker::FromWorker;
use std::time::Duration;

/// How often the machine needs an [`Event::Tick`].
pub const TICK: Duration = Duration::from_millis(200);

/// Tells the shell whom a reply is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Event {
    Tick,
    Worker(WorkerId, FromWorker),
    /// The worker's connection has closed. The worker may come back.
    LinkLost(WorkerId),
    /// The worker's process is known to be gone.
    WorkerDied(WorkerId),
    InboxRead(Vec<Letter>),
    Request(Ticket, Option<RequestId>, Request),
    /// Answers an `Effect::Continue`.
    Continue,
    /// The pool has been marked as stopped, by a command that may not reach us.
    StopSeen,
    ChoreDone(ChoreId),
    /// The output to publish is nowhere to be found.
    OutputMissing(ChoreId),
    /// A chore fails for this reason, and is being tried again.
    ChoreStuck(ChoreId, String),
    DiskProbed {
        full: bool,
    },
    Called(Site, Outcome),
}
