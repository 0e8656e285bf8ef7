//! Shims for Slurm's commands, which make a task a job of its own.
//!
//! In a Slurm job, each task's `PATH` starts with a folder of links to this program. What the task
//! asks of its own job comes to the worker through a socket in that folder. A job script has them
//! outside Slurm too.

mod client;
mod pool_jobs;
mod program;

mod server;
mod step;

pub use client::{ask_worker, own_job, real};
pub use program::main;
pub(crate) use server::ShimServer;
pub use step::has_started_any;

use crate::shim_folder::{AFTER_LOGIN, SOCKET};
use scavenge_common::environment::{Environment, without_shims};
use scavenge_common::text::Text;
use scavenge_deploy::types::JobAction;
use std::path::Path;

/// The variable with the id of the job that the shims answer for. A job that a task submits has
/// another.
pub(crate) const PILOT: &str = "SCAVENGE_PILOT";
/// The variable with all that the shims must know of a job script's job, as JSON.
pub(crate) const JOB: &str = "SCAVENGE_JOB";
/// The name of a job script's copy in its scratch folder.
pub(crate) const SCRIPT: &str = "slurm_script";
/// The variable that says how many processes the pilot's steps have, which only `srun` is to see.
pub(crate) const PROCESSES: &str = "SCAVENGE_PILOT_NTASKS";

/// What a shim sends to the worker. The caller's `SCAVENGE_SCRATCH` tells which attempt it is. The
/// answer is a byte, sent once the worker is sure to hear of the action before it hears of the
/// caller's end.
type ShimRequest = (Text, JobAction);

/// The option by which `scavenge sbatch` knows that it stands in for `sbatch`.
pub const AS_SBATCH: &str = "as-sbatch";

/// Puts the shims first on `PATH`, where a module that `--setup` loads may have put Slurm's own
/// commands.
pub(crate) fn put_first(environment: &mut Environment, shims: &Path) {
    let rest = environment.get("PATH").map_or("/usr/bin:/bin".into(), without_shims);
    environment.set("PATH", [shims.as_os_str().as_encoded_bytes(), b":", rest.bytes()].concat());
    environment.set_default("BASH_ENV", shims.join(AFTER_LOGIN).display());
}
