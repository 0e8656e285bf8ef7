//! Options that several commands share, and the formats of their values.

mod advice;
mod export;
mod fleet;
mod fleet_order;
mod placeholders;
pub mod saving;
mod task;

pub use export::ExportList;
pub use fleet::{FleetOptions, stored_spec};
pub use fleet_order::say_changes;
pub use placeholders::check as check_placeholders;
pub use task::TaskOptions;

pub use scavenge_common::quantity::{duration, size, time_limit};
