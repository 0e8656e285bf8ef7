use super::task::is_default;
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::protocol::worker::Folders;
use scavenge_common::spec::BatchSpec;
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChoreId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Chore {
    /// Move an accepted output into `results/`.
    Publish {
        task: TaskId,
        batch: Name,
        folder: u32,
        /// The name under which the checkpoint folder is published with the output. If the name is
        /// empty, the checkpoint is published in the output's place.
        #[serde(default)]
        kept_checkpoint: Option<String>,
        /// Whether the files have yet to be made read-only, as another attempt might have inherited them.
        #[serde(default, skip_serializing_if = "is_default")]
        is_writable: bool,
    },
    /// Delete output and checkpoint folders that nothing will use.
    Discard { task: TaskId, folders: Folders },
    /// Delete the images of a task that has ended without a result.
    DiscardImages { task: TaskId, folders: Folders },
    /// Move what these folders hold to `kept/`. If the task `is_done`, that is only its checkpoint.
    Keep { task: TaskId, batch: Name, folders: Folders, is_done: bool },
    /// Move published results to `kept/`.
    #[serde(rename = "Clear")]
    SetAside {
        batch: Name,
        numbers: Vec<RangeInclusive<u32>>,
        /// The attempt that made each of the results, in order.
        #[serde(default, skip_serializing_if = "is_default")]
        attempts: Vec<u32>,
    },
    /// Move the result of this attempt from `kept/` back into `results/`.
    BringBack { task: TaskId, batch: Name, attempt: u32 },
    /// Delete a batch's files, and the snapshots that no other batch uses.
    Remove {
        id: BatchId,
        batch: Name,
        #[serde(default)]
        snapshots: Vec<String>,
        #[serde(default)]
        files: Files,
    },
    /// Do nothing. Only pools before format 7 store this.
    Tidy(TaskId),
    /// Run a batch's `--notify` command.
    Notify(Box<Notice>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub spec: Arc<BatchSpec>,
    pub time: Timestamp,
    pub summary: String,
    pub variables: Vec<(String, String)>,
}

/// Which of a removed batch's files a chore deletes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Files {
    /// All of the batch's files. Only pools before format 3 store this.
    #[default]
    All,
    /// Staged files and snapshots.
    Frozen,
    /// Results, logs, checkpoints and what is kept.
    Made,
}
