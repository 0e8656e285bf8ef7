//! The Slurm backend, and what lets tasks and job scripts use Slurm's commands.

mod advice;
mod backend;
pub mod calls;
pub mod commands;
mod idle;
pub(crate) mod job;
pub(crate) mod listener;
pub(crate) mod listing;
pub(crate) mod memory;
pub mod options;
mod pattern;
mod pilots;
mod probe;
mod reasons;
pub mod sbatch;
mod script;
pub mod script_run;
pub(crate) mod site;
mod spec;
pub mod steps;
pub mod variables;

pub use backend::Slurm;
