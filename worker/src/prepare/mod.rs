//! What must exist before a command starts.

pub mod folders;
pub mod setup;
