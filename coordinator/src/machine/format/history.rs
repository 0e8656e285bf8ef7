use super::health::PastSeat;
use super::task::is_default;
use scavenge_common::ids::JobId;
use scavenge_common::protocol::activity::Usage;
use scavenge_common::protocol::saves::Saves;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::{MemoryShortage, Verdict};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How one attempt went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    #[serde(rename = "site")]
    pub seat: Option<PastSeat>,
    pub job: Option<JobId>,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub verdict: Verdict,
    #[serde(default)]
    pub usage: Option<Usage>,
    #[serde(default)]
    pub loss: Option<Loss>,
    #[serde(default)]
    pub peak_memory: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortage: Option<MemoryShortage>,
    /// Whether the attempt is known to have left nothing for the next to build on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_nothing: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub saves: Option<Saves>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

/// An attempt that was cut short and had saved nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub took: Duration,
    /// How the task is told to save, if it is.
    pub warning: Option<WarningMethod>,
    /// The worker vanished, so no warning came.
    pub is_silent: bool,
    /// Whether the attempt's node would have let its processes be saved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_savable: bool,
    /// Whether the output that was thrown away had a file that is named like a save.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discarded_a_save: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum WarningMethod {
    BySignal(i32),
    ByFile,
}
