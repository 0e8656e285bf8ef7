//! One attempt's way on a worker: [`prepare`] what it needs, [`launch`] its command, [`run`] that
//! under a keeper, and [`collect`] what it has left.

mod collect;
mod gang;
pub mod launch;
pub mod prepare;
mod run;
pub mod saving;

use crate::job_script::shims::ShimServer;
use crate::keeper::Keepers;
use crate::machine::Event;
use crate::node::Node;
use crate::node::gpu_usage::GpuMonitors;
use crate::node::memory::Memory;
use crate::node::preemption::PreemptionCheck;
use crate::pool_link::PoolLink;
use crate::workspace::Workspaces;
use gang::GangListeners;
use prepare::mps::OwnDaemon;
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedSender;

/// All that a worker runs attempts with.
pub struct Runner {
    pub node: Node,
    pub workspaces: Arc<Workspaces>,
    pub pool_link: Arc<PoolLink>,
    pub keepers: Keepers,
    pub shims: ShimServer,
    pub gpu_monitors: GpuMonitors,
    pub memory: Memory,
    /// Only a worker in a job can be preempted.
    pub preemption: Option<PreemptionCheck>,
    pub mps: Mutex<Option<OwnDaemon>>,
    pub gang_listeners: GangListeners,
    pub savers: saving::Savers,
    pub events: UnboundedSender<Event>,
}
