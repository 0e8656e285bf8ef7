//! Stand-ins for `srun`, `scancel` and `scontrol`, which make a task a job of its own.
//!
//! In a Slurm job, each task's `PATH` starts with a folder of links to this program. What the task
//! asks of its own job comes to the worker through a socket in that folder. A job script has them
//! outside Slurm too, and `sbatch` and `squeue` as well.

mod desk;
mod plea;
mod program;
mod script;
mod step;

pub(crate) use desk::Desk;
pub use program::main;

use scavenge_common::text::Text;
use scavenge_deploy::slurm::calls::Wish;

const SOCKET: &str = "desk";
/// The id of the job that the stand-ins answer for. A job that a task submits has another.
pub(crate) const PILOT: &str = "SCAVENGE_PILOT";
/// For a job script, all that they must know of its job, as JSON.
pub(crate) const JOB: &str = "SCAVENGE_JOB";
/// The name of a job script's copy in its scratch folder.
pub(crate) const SCRIPT: &str = "slurm_script";
/// The pilot's `SLURM_NTASKS`, which only `srun` is to see.
pub(crate) const PROCESSES: &str = "SCAVENGE_PILOT_NTASKS";
/// A script that bash reads after a login shell's profile, which on Debian replaces `PATH`.
pub(crate) const AFTER_LOGIN: &str = "after-login";

/// With the caller's `SCAVENGE_SCRATCH`, which tells whose it is. The answer is a byte, sent once
/// the worker is sure to hear of the wish before it hears of the caller's end.
type Plea = (Text, Wish);
