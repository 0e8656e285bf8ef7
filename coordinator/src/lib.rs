//! The coordinator: it decides and remembers.

mod commit;
mod completion;
mod lanes;
pub mod machine;
mod owner;
mod publish;
mod query;
mod serve;
mod slurm;
mod start;
mod store;

pub use query::Replica;
pub use start::{Outcome, Settings, run};
