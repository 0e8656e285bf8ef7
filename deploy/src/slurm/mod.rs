//! Slurm.

pub mod advice;
pub mod calls;
pub mod commands;
pub mod idle;
pub mod job;
pub mod listener;
pub(crate) mod listing;
pub mod memory;
pub mod options;
pub mod pattern;
pub mod pilots;
pub mod probe;
mod reasons;
pub mod sbatch;
mod script;
pub mod site;
