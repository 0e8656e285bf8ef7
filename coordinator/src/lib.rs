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

pub use query::{Replica, answer_of_a_new_pool, unreplaced_crash};
pub use start::{Outcome, Settings, run, try_out};
pub use storage::{check, repair};
