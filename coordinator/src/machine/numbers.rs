//! Sets of tasks.

use range_set_blaze::RangeSetBlaze;
use scavenge_common::ids::BatchId;
use std::collections::BTreeMap;

/// A set of task numbers within one batch.
pub type Numbers = RangeSetBlaze<u32>;
pub type TaskSet = BTreeMap<BatchId, Numbers>;
