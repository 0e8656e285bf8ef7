//! Pilots and workers of schedulers other than Slurm. Each test has a site of its own.

mod by_hand;
mod htcondor;
mod ssh;
