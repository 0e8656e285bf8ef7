//! All that Scavenge knows of schedulers.
//!
//! Each scheduler has a folder here, with a [`backend::Backend`] that is listed in [`scheduler`]. A
//! coordinator asks things of a [`scheduler::Scheduler`], and a pilot knows itself as a
//! [`types::Job`]. Both speak in [`types`] that name no scheduler. Only what is Slurm's alone, such
//! as `sbatch`, `--fallback`, GraceTime and the shim for `srun`, uses [`slurm`] directly.

pub mod backend;
mod by_hand;
mod htcondor;
mod job;
mod pilot;
mod running;
pub mod scheduler;
pub mod slurm;
mod ssh;
pub mod types;
pub mod variables;

pub use slurm::listener::GraceListener;
