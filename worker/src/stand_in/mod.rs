//! Stand-ins for `srun`, `scancel` and `scontrol`, which make a task a job of its own.
//!
//! In a Slurm job, each task's `PATH` starts with a folder of links to this program. What the task
//! asks of its own job comes to the worker through a socket in that folder.

mod desk;
mod program;
mod step;

pub(crate) use desk::Desk;
pub use program::main;

use scavenge_common::text::Text;
use scavenge_deploy::slurm::calls::Wish;

const SOCKET: &str = "desk";
/// The id of the job that the stand-ins answer for. A job that a task submits has another.
pub(crate) const PILOT: &str = "SCAVENGE_PILOT";
/// That job's `SLURM_NTASKS`, which only `srun` is to see.
pub(crate) const PROCESSES: &str = "SCAVENGE_PILOT_NTASKS";
/// A script that bash reads after a login shell's profile, which on Debian replaces `PATH`.
pub(crate) const AFTER_LOGIN: &str = "after-login";

/// With the caller's `SCAVENGE_SCRATCH`, which tells whose it is. The answer is a byte, sent once
/// the worker is sure to hear of the wish before it hears of the caller's end.
type Plea = (Text, Wish);
