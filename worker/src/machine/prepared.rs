//! What preparing a prerequisite yields.

use scavenge_common::environment::Environment;
use scavenge_common::problem::Problem;
use scavenge_common::process_settings::ProcessSettings;
use scavenge_common::text::Text;
use scavenge_common::verdict::Failure;
use std::path::PathBuf;

#[derive(Debug)]
pub enum Prepared {
    /// All that `--setup` left.
    Setup(Environment, ProcessSettings),
    /// The worker's devices that admit only one process at a time, by position.
    ExclusiveCards(Vec<usize>),
    /// The MPS daemon, if there is one. Without it, tasks take turns on the card.
    Mps {
        daemon: Option<MpsDaemon>,
        remark: Option<Problem>,
    },
    Container(Image),
    /// The node's copy of a staged file, alone in its folder.
    File(PathBuf),
}

/// A container that has been seen to start.
#[derive(Debug)]
pub struct Image {
    pub runtime: Text,
    pub path: Text,
    /// Whether `path` is this worker's own unpacked copy.
    pub is_unpacked: bool,
    pub binds: Vec<Text>,
    /// The folder of the `scavenge` program, for tasks that add tasks.
    pub tools: Option<Text>,
}

#[derive(Debug)]
pub struct MpsDaemon {
    /// The program that takes orders for the daemon.
    pub control: PathBuf,
    pub pipes: PathBuf,
    /// What the daemon's clients call each of the worker's devices.
    pub tokens: Vec<String>,
    /// How much of a card is the worker's to share out.
    pub percent: f64,
}

/// Why a prerequisite could not be prepared, and the last that was printed.
pub type PrepareError = (Failure, String);
