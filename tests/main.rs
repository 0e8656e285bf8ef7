//! The whole product from outside: real processes, real signals and a real Slurm.

mod local;
mod nfs;
mod qos;
mod slurm;
mod support;
