//! Which hardware and workers are to blame for failures. It gives rulings, and changes no task.

mod holds;
mod suspicions;
mod unfit;

pub use holds::Holds;
pub use suspicions::{Health, Refund, failed_only_on};
pub use unfit::Unfit;
