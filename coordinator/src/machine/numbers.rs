//! Sets of tasks.

use range_set_blaze::RangeSetBlaze;
use scavenge_common::ids::BatchId;
use std::collections::BTreeMap;

/// Some tasks of one batch.
pub type Numbers = RangeSetBlaze<u32>;
pub type TaskSet = BTreeMap<BatchId, Numbers>;
