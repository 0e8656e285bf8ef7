//! What `doctor` looks at, and what it means for the user.

pub mod files;
pub mod probe;
pub mod store;

pub use scavenge_common::finding::{Finding, Level};
