//! The worker: it runs things.

mod collect;
mod devices;
mod freshness;
mod gauge;
mod grace;
mod heal;
pub mod keeper;
mod lack;
mod launch;
pub mod machine;
mod made;
mod meeting;
mod memory;
mod owners;
mod ports;
mod preemption;
mod prepare;
mod room;
mod runner;
mod serve;
mod signals;
pub mod stand_in;
mod start;
mod uplink;
mod workshop;

pub use devices::discover as discover_devices;
pub use prepare::setup::{BEQUEATH, bequeath};
pub use start::{Settings, capacity, inventory, run};
