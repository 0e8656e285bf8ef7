use scavenge_common::ids::BatchId;
use scavenge_common::protocol::client::{Answer, RequestId, SetAside};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// A request that changes tasks, with what is left of it. It is stored if it takes several commits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub request: Option<RequestId>,
    /// The request's answer, as it would be if no task were changed.
    pub answer: Answer,
    pub passes: VecDeque<Pass>,
    pub changed: u64,
    #[serde(rename = "deleted")]
    pub set_aside: SetAside,
}

/// The part of a sweep that concerns one batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pass {
    pub batch: BatchId,
    pub action: Action,
    pub numbers: Vec<RangeInclusive<u32>>,
    /// Whether the answer counts these tasks.
    pub is_counted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Tasks that have failed or were cancelled wait again, and keep their checkpoints.
    Requeue,
    /// Every task starts again from nothing.
    Redo,
    Cancel,
    Remove,
}

impl Pass {
    pub fn new(batch: BatchId, action: Action, numbers: Vec<RangeInclusive<u32>>) -> Self {
        Self { batch, action, numbers, is_counted: true }
    }
}
