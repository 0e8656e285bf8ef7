//! What a command needs to tell whether results are current, and what it says of them afterwards.

use crate::ids::{BatchId, Name};
use crate::output::FolderSize;
use crate::receipt::{Item, Set, SetId};
use crate::spec::BatchSpec;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Some of a batch's done tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchReceipts {
    pub id: BatchId,
    pub name: Name,
    pub tasks: Vec<DoneTask>,
    /// What the tasks were last asked for with, by their group.
    pub specs: BTreeMap<u32, Arc<BatchSpec>>,
    pub sets: Vec<Set>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoneTask {
    pub number: u32,
    pub attempt: u32,
    pub group: u32,
    /// The sets of its receipt. A result from before format 7, or from before a repair, has none.
    pub sets: Vec<SetId>,
    pub own: Option<Vec<Item>>,
    /// The size of its output folder, if it has one.
    pub extent: Option<FolderSize>,
    pub gpu_seconds: u32,
    /// What the coordinator itself knows against the result.
    pub doubt: Option<String>,
}

/// What one batch means for the receipts of others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BatchFacts {
    /// This changes with any of the batch's results.
    pub version: u64,
    /// The keys of what its tasks have written in place.
    pub written: Vec<u64>,
    /// The batch itself, those that its tasks add to, and those whose tasks add to it.
    pub family: Vec<Name>,
}

/// Receipts that take the place of those of done tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amendment {
    pub batch: BatchId,
    pub tasks: Vec<DoneTask>,
    /// The sets that are new.
    pub sets: Vec<Set>,
}
