//! The whole product from outside: real processes, real signals and a real Slurm.

mod local;
mod nfs;
mod slurm;
mod support;
