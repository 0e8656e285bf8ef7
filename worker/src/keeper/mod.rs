//! Each seat's processes live under a keeper: a small process that adopts every orphan below it,
//! and kills them all when the command ends or the worker goes, by SIGKILL included.
//!
//! A keeper handles processes only. It makes none of an attempt's folders, and does not know its
//! pool.

mod activity;
mod descendants;
mod handle;
mod leftovers;
mod mps;
mod peak_memory;
mod poller;
mod process;
mod process_tree;
mod program;
mod receipt;
mod redirects;
mod signal_targets;
mod spawn;
mod warm;
mod warning;

pub(crate) use handle::{Keeper, Keepers, Orders};
pub(crate) use leftovers::Outputs;
pub(crate) use mps::MpsControl;
pub(crate) use poller::{read_available, readable};
pub use process::main;
pub(crate) use program::Program;
pub(crate) use redirects::Redirects;
pub(crate) use spawn::drop_handlers;

use crate::machine::{ActivitySample, Exit, Warning};
use crate::recorder::{Brief, Plan};

use scavenge_common::environment::Environment;
use scavenge_common::process_settings::Ulimit;
use scavenge_common::text::Text;
use scavenge_deploy::types::SignalScope;
use serde::{Deserialize, Serialize};

/// The argument by which `scavenge` becomes a keeper.
pub const VERB: &str = "keeper";

/// The files in a warm process's folder. The last holds the request in hand.
pub const WARM_FILES: [&str; 3] = ["requests", "replies", "task"];

/// The keeper answers `Run`, `Ask` and `Retire` with one `KeeperMessage::Exit` each.
#[derive(Serialize, Deserialize)]
pub(crate) enum KeeperOrder {
    /// What holds for the commands that follow.
    Brief(Box<Brief>),
    Run(Program),
    /// From here until `Retire`, this warm command answers each `Ask`. Its pipes go in the folder.
    Host(Program, Text),
    Ask(Request),
    Retire,
    Warn(Warning),
    Signal(i32, SignalScope),
    /// Asks for all that the command has used so far, which comes as [`News::Receipt`].
    Record,
    Kill,
}

/// What a keeper tells its worker.
#[derive(Serialize, Deserialize)]
enum KeeperMessage {
    News(News),
    Exit(Exit),
}

/// What a keeper says of a command that is running.
#[derive(Serialize, Deserialize)]
pub(crate) enum News {
    Activity(ActivitySample),
    Receipt(Text),
}

/// One task for a warm process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: String,
    pub line: String,
    pub logs: [Text; 2],
    pub plan: Option<Plan>,
}

#[derive(Default)]
pub(crate) struct Command {
    pub argv: Vec<Text>,
    pub environment: Environment,
    pub folder: Text,
    /// The logs of the command's standard output and its standard error.
    pub logs: [Text; 2],
    pub umask: Option<u32>,
    /// The `ulimit`s that differ from the worker's, each with its soft and hard value.
    pub ulimits: Vec<(Ulimit, u64, u64)>,
    pub ignored_signals: Vec<i32>,
    /// The file that appears when the command is warned, if it can save a checkpoint.
    pub warning_file: Option<Text>,
    /// In a Slurm job, the variables by which the processes of the command's steps are known.
    pub step_mark: Option<descendants::StepMark>,
    pub redirects: Option<Redirects>,
    /// Where the output goes, if the command is a task's own.
    pub outputs: Option<Outputs>,
    /// Set if the command gets a receipt.
    pub plan: Option<Plan>,
    pub mps: Option<MpsControl>,
    /// How many processes of ours stand between the keeper and the user's command.
    pub depth: usize,
}

/// All processes below this one, parents before their children.
pub(crate) fn descendants_of(pid: i32) -> Vec<i32> {
    descendants::of(pid, &Default::default())
}

pub(crate) fn kill_descendants(pid: i32) {
    descendants::signal(descendants_of(pid), nix::sys::signal::Signal::SIGKILL);
}

/// A message between a worker and a keeper, behind its length.
fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1024);
    bytes.extend([0; 4]);
    rmp_serde::encode::write(&mut bytes, message).expect("our messages encode into memory");
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}
