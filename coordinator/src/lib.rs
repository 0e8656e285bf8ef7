//! The coordinator: it decides and remembers.

mod commit;
pub mod machine;
mod owner;
mod publish;
mod query;
mod serve;
mod slurm;
mod start;
mod store;

pub use query::Snapshot;
pub use start::{Outcome, Settings, run};
