//! How batches and tasks depend on each other. It knows them only by their ids and names.

mod after;
mod lineage;

pub use after::{After, Until, refuse_circle};
pub use lineage::Lineage;
