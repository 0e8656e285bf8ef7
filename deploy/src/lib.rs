//! All that Scavenge knows of schedulers.
//!
//! Each has a folder here, with a [`backend::Backend`] that is listed in [`scheduler`]. A coordinator
//! asks things of a [`scheduler::Scheduler`], and a pilot knows itself as a [`terms::Job`]. Both speak
//! in [`terms`] that name no scheduler. Only commands whose subject is Slurm itself, such as `sbatch`
//! and the stand-in for `srun`, use [`slurm`] directly.

pub mod backend;
mod by_hand;
mod htcondor;
mod job;
mod pilot;
mod running;
pub mod scheduler;
pub mod slurm;
mod ssh;
pub mod terms;
