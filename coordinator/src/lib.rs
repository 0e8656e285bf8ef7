//! The coordinator: it decides and remembers.

mod commit;
mod completion;
mod keeping;
mod lanes;
pub mod machine;
mod notify;
mod publish;
mod query;
mod scheduler;
mod serve;
mod start;
mod storage;

pub use query::{Replica, unreplaced_crash};
pub use start::{Outcome, Settings, run, try_out};
pub use storage::{check, repair};
