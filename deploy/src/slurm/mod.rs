//! Slurm.

mod advice;
mod backend;
pub mod calls;
pub mod commands;
mod idle;
pub mod job;
pub mod listener;
pub(crate) mod listing;
pub(crate) mod memory;
pub mod options;
pub mod pattern;
mod pilots;
mod probe;
mod reasons;
pub mod sbatch;
mod script;
pub(crate) mod site;
mod spec;

pub use backend::Slurm;
