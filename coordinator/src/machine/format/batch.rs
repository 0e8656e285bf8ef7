use super::history::Loss;
use scavenge_common::batch::BatchSpec;
use scavenge_common::ids::BatchId;
use scavenge_common::problem::Problem;
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchRecord {
    pub id: BatchId,
    pub spec: Arc<BatchSpec>,
    pub revision: u32,
    pub submitted: Timestamp,
    /// Failures that the user has seen and asked to go on from.
    pub forgiven: u64,
    /// Tasks done by an earlier command, which say nothing of this one.
    pub done_before: u64,
    /// Every snapshot that its recipes have used.
    #[serde(default)]
    pub snapshots: Vec<String>,
    /// A task made it, so it runs where that task does.
    #[serde(default)]
    pub is_adopted: bool,
    /// The user has changed or redone its parent, whose next submission may then change it too.
    #[serde(default)]
    pub may_change: bool,
    /// Why tasks that one of its own asked for through the inbox were not added.
    #[serde(default)]
    pub refusal: Option<Problem>,
    /// Why its container starts nowhere.
    #[serde(default)]
    pub breakdown: Option<String>,
    /// A task that has lost work since the batch was last asked for, and one of the largest losses.
    #[serde(default)]
    pub loss: Option<(u32, Loss)>,
}

/// The tasks that one task has added.
pub type Children = Vec<(BatchId, Vec<RangeInclusive<u32>>)>;

impl BatchRecord {
    pub fn new(id: BatchId, spec: BatchSpec, submitted: Timestamp) -> Self {
        Self {
            id,
            spec: Arc::new(spec),
            revision: 1,
            submitted,
            forgiven: 0,
            done_before: 0,
            snapshots: Vec::new(),
            is_adopted: false,
            may_change: false,
            refusal: None,
            breakdown: None,
            loss: None,
        }
    }
}
