//! Keeping the records, and noticing when the disk has not.

pub mod check;
mod claim;
mod epochs;
mod ledger;
mod owner;
pub mod repair;
mod store;
mod unlocked;
mod writing;

pub use claim::Claim;
pub use owner::{Deposed, Owner};
pub use store::Store;
pub use writing::Storage;
