//! Saving and restoring a task's processes with CRIU, without root.
//!
//! ```text
//! keeper - saver - init - root - the command
//!                    '--- criu, and the helper that calls CUDA
//! ```
//!
//! The saver makes user, mount, pid and time namespaces, and then only passes the command's exit on.
//! `init` is their first process, and answers the worker through a [`Link`]. `root` adopts orphans,
//! so that all of the task is one tree. Nothing here knows the pool.

mod criu;
mod freeze;
mod gpu;
mod init;
mod link;
mod mounts;
mod namespaces;
mod open_files;
mod relay;
mod root;
mod tainting;
mod trial;

pub(crate) use criu::version as criu_version;
pub use criu::{GET_CRIU, find_criu};
pub(crate) use link::{Link, Listener};
pub(crate) use mounts::{Place, accounts};
pub(crate) use namespaces::probe;
pub(crate) use trial::{TRIAL_ENDS, TRIAL_IS_READY};

use crate::archive;
pub(crate) use crate::dump::{Access, Dump};
use crate::keeper::Program;
use crate::machine::Status;
use scavenge_common::text::Text;
use scavenge_common::verdict::Repeat;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

/// The argument by which `scavenge` becomes one of these processes.
pub const VERB: &str = "saver";

/// The files in a saver's folder on the node.
const SETUP: &str = "setup";
const PROGRAM: &str = "program";
const OUTCOME: &str = "outcome";
/// The folder of the image that is restored, and that of the one which is being made.
pub(crate) const TO_RESTORE: &str = "image";
pub(crate) const DUMPED: &str = "dump";

/// All that a saver is told at its start.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub criu: Text,
    pub socket: Text,
    /// How long CRIU may take for a restore.
    pub patience: Duration,
    /// What is mounted for the task, each with its source on this node.
    pub places: Vec<(Place, Text)>,
    /// The worker's socket for the shims, if the task has those.
    pub shims: Option<Text>,
    /// The node's folder for temporary files, if the task is to see what is in it.
    pub temporary: Option<Text>,
    /// Files that take the place of those in /etc, each with its content.
    pub accounts: Vec<(Text, Text)>,
    /// The task's `CUDA_VISIBLE_DEVICES` at its first start, and now.
    pub devices: [Text; 2],
    /// The log of what the task changes in place, and the folder that is left out of it.
    pub changes: [Text; 2],
    /// A number that sets the task's process ids apart from those of other tasks.
    pub first_pid: u64,
    /// What is restored. Without it, the program starts.
    pub dump: Option<Dump>,
}

/// What the worker asks of `init`, which answers each but the last.
#[derive(Serialize, Deserialize)]
enum Request {
    /// Stop the task and dump it, within this time.
    Dump(Duration),
    Resume,
    /// Say whether the last dump can be trusted.
    Confirm,
    End,
}

impl Dump {
    pub fn uses_a_gpu(&self) -> bool {
        self.gpus.is_some()
    }
}

/// Runs as the process that `arguments` name.
pub fn main(mut arguments: impl Iterator<Item = std::ffi::OsString>) -> io::Result<()> {
    let role = arguments.next().unwrap_or_default();
    let rest = Vec::from_iter(arguments);
    let first = Path::new(rest.first().map_or("".as_ref(), |it| it.as_os_str()));
    match role.to_str() {
        Some("start") => init::start(first),
        Some("probe") => namespaces::try_out(),
        Some("root") => root::main(first),
        Some("gpu") => gpu::main(),
        Some("trial") => trial::main(!rest.is_empty()),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// Writes a saver's orders into its `folder`, and returns the arguments that start it.
pub(crate) fn prepare(folder: &Path, setup: &Setup, program: &Program) -> io::Result<Vec<Text>> {
    archive::write_value(&mut File::create(folder.join(SETUP))?, setup)?;
    archive::write_value(&mut File::create(folder.join(PROGRAM))?, program)?;
    Ok(vec!["/proc/self/exe".into(), VERB.into(), "start".into(), folder.into()])
}

/// Why the saver in `folder` has ended, unless its exit is the command's.
pub(crate) fn outcome(folder: &Path) -> Option<Status> {
    archive::read_value(&mut File::open(folder.join(OUTCOME)).ok()?).ok()
}

/// The outcome of a saver that SIGKILL has ended, and that has left no other.
pub(crate) fn killed() -> Status {
    Status::Repeat(Repeat::SaveBroke("its saver was killed".into()))
}

fn write_outcome(folder: &Path, status: &Status) {
    let _ =
        File::create(folder.join(OUTCOME)).and_then(|mut it| archive::write_value(&mut it, status));
}
