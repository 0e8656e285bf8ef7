//! What the saver says of a dump, and an image keeps.

use crate::node::cuda::Uuid;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What a restore needs beside the files of a dump.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Dump {
    pub root: i32,
    pub last_pid: i32,
    /// The monotonic clock and the one since boot.
    pub clocks: [Duration; 2],
    /// The names of the pipes that were the task's standard output and error.
    pub pipes: [String; 2],
    /// The processes that the task itself had stopped.
    pub stopped: Vec<i32>,
    pub gpus: Option<Parked>,
    /// The files that are open or mapped, outside the task's /dev/shm.
    pub open: Vec<(Text, Access)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Read,
    Append,
    Write,
}

/// The processes that have left their GPUs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parked {
    pub pids: Vec<i32>,
    /// All cards that the driver showed, with the task's own first.
    pub cards: Vec<Uuid>,
}
