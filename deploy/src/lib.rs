//! All that Scavenge knows of schedulers.
//!
//! A coordinator asks things of a [`scheduler::Scheduler`], and a pilot knows itself as a
//! [`terms::Job`]. Both speak in [`terms`] that name no scheduler. Only commands whose subject is
//! Slurm itself, such as `doctor` and the stand-in for `srun`, use [`slurm`] directly.

mod job;
pub mod scheduler;
pub mod slurm;
pub mod terms;
