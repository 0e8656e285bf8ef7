use scavenge_common::ids::{TaskId, WorkerId};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::seats::Seat;
use scavenge_common::text::harmless;
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A seat that an attempt had, by node and device names, which outlast its worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastSeat {
    pub worker: WorkerId,
    pub node: String,
    pub devices: Vec<String>,
}

/// What can be blamed: one device, or a whole node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hardware {
    pub node: String,
    pub device: Option<String>,
}

/// The failures on some hardware since its last success.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspicion {
    pub charges: Vec<Charge>,
    pub last_failure: Timestamp,
    /// Slurm knows the node by this name, so pilots can exclude it.
    pub hosts_pilots: bool,
    pub quarantined_until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    pub task: TaskId,
    pub devices: Vec<String>,
    pub failures: u32,
    pub succeeded_elsewhere: bool,
}

impl PastSeat {
    pub fn of(worker: WorkerId, info: &WorkerInfo, seat: Seat) -> Self {
        let devices = seat.devices.pick(&info.devices).cloned().collect();
        Self { worker, node: info.node.clone(), devices }
    }

    /// The hardware under this seat: each of its devices, then its node.
    pub fn hardware(&self) -> impl Iterator<Item = Hardware> {
        let devices = self.devices.iter().cloned().map(Some).chain([None]);
        devices.map(|device| Hardware { node: self.node.clone(), device })
    }
}

impl Hardware {
    /// Whether this hardware includes `device` of `node`, or is that whole node if `device` is
    /// `None`.
    pub fn holds(&self, node: &str, device: Option<&String>) -> bool {
        self.node == node && (self.device.is_none() || self.device.as_ref() == device)
    }

    pub fn covers(&self, seat: &PastSeat) -> bool {
        self.node == seat.node && self.device.iter().all(|device| seat.devices.contains(device))
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.device {
            Some(device) => write!(f, "GPU {} of {}", harmless(device), harmless(&self.node)),
            None => write!(f, "node {}", harmless(&self.node)),
        }
    }
}
