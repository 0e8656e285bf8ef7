//! What makes a task look like a job of its own: shims for the scheduler's commands, and a job
//! script's variables and files. `scavenge_deploy` knows their names and what they mean.

mod command;
mod files;
pub mod shims;

pub(crate) use command::command;
pub(crate) use files::Files;
