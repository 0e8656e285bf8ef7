//! All that Scavenge knows of Slurm.

pub mod answers;
pub mod calls;
pub mod commands;
pub mod job;
pub mod options;
mod script;
pub mod site;
