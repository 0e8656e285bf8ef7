//! What a job waits for, as `sbatch --dependency` says it.
//!
//! Unlike `--after`, a dependency is on that job alone, and not on the jobs that it submits.

use crate::ids::Name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dependencies {
    pub on: Vec<Dependency>,
    /// Whether the job waits for the other jobs that have its name.
    pub is_singleton: bool,
    /// Whether the job may start as soon as one dependency is met.
    pub one_is_enough: bool,
    /// Whether the job is cancelled once its dependencies can no longer be met.
    pub cancels_if_broken: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub condition: Condition,
    /// In a submission this is an id or a name as it was typed. The coordinator stores the batch
    /// that it means.
    pub batch: Name,
    /// The one task that is waited for. `None` means the whole batch.
    pub number: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    Started,
    Ended,
    Succeeded,
    Failed,
    /// Each element waits for the success of the element that has its index.
    EachSucceeded,
}

impl Dependencies {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_empty(&self) -> bool {
        self.on.is_empty() && !self.is_singleton
    }
}
