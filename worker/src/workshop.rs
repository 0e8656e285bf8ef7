//! All that a worker runs things with.

use crate::freshness::Freshness;
use crate::gauge::Gauges;
use crate::keeper::{Keepers, Order};
use crate::launch::Node;
use crate::machine::{Event, Exit};
use crate::meeting::Door;
use crate::memory::Memory;
use crate::preemption::Inquiry;
use crate::room::Room;
use crate::stand_in::Desk;
use scavenge_common::environment::Environment;
use scavenge_common::ids::AttemptId;
use scavenge_common::node_dir::NodeDir;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;

pub struct Workshop {
    pub node: Node,
    pub keepers: Keepers,
    pub mps: Mutex<Option<OwnDaemon>>,
    pub doors: Mutex<BTreeMap<AttemptId, Door>>,
    pub gauges: Gauges,
    pub memory: Memory,
    pub room: Arc<Room>,
    pub freshness: Freshness,
    pub desk: Desk,
    /// Only in a job.
    pub inquiry: Option<Inquiry>,
    pub events: UnboundedSender<Event>,
}

/// The worker's own MPS daemon. It lives under a keeper, and so never outlives the worker.
pub struct OwnDaemon {
    pub environment: Environment,
    pub orders: UnboundedSender<Order>,
    pub ended: JoinHandle<Exit>,
    pub folder: NodeDir,
}

impl Workshop {
    pub fn new(
        node: Node,
        keepers: Keepers,
        gauges: Gauges,
        memory: Memory,
        desk: Desk,
        inquiry: Option<Inquiry>,
        events: UnboundedSender<Event>,
    ) -> Self {
        let (mps, doors, freshness) = Default::default();
        let room = Room::of(node.pool.clone());
        Self { node, keepers, mps, doors, gauges, memory, room, freshness, desk, inquiry, events }
    }
}
