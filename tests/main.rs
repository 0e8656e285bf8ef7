//! The whole product from outside: real processes, real signals and real schedulers.

mod local;
mod nfs;
mod qos;
mod saves;
mod schedulers;
mod slurm;
mod support;
