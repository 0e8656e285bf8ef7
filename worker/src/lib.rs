//! The worker: it runs things.
//!
//! `start` finds out what it has, and `serve` is the loop around its `machine`. Once it has
//! started, only `workspace` and `pool_link` know that there is a pool.

mod archive;
mod attempt;
pub mod debug;
mod dump;
pub mod job_script;
pub mod keeper;
pub mod machine;
mod node;
mod pool_link;
mod recorder;
pub mod saver;
mod serve;
mod shim_folder;
mod start;
mod workspace;

pub use attempt::prepare::setup::{DUMP_ENV, dump_env};
pub use attempt::saving::try_out as try_out_saving;
pub use node::devices::discover as discover_devices;
pub use start::{Settings, capacity, inventory, run};
