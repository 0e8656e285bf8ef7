//! What the coordinator, the workers and the commands agree on.
//!
//! Types here cross the network or are stored in pools. Their fields are encoded by name, so a
//! stored type needs `#[serde(default)]` for a new field, and `#[serde(rename)]` for a new name.

pub mod addresses;
pub mod environment;
pub mod files;
pub mod finding;
pub mod fleet;
pub mod fresh;
mod gate;
pub mod ids;
pub mod inbox;
pub mod input;
pub mod key;
pub mod link;
pub mod makes;
pub mod node_dir;
pub mod output;
pub mod pool;
pub mod problem;
pub mod process;
pub mod process_settings;
pub mod protocol;
pub mod quantity;
pub mod receipt;
pub mod seats;
pub mod shared_log;
pub mod snapshot;
pub mod spec;
pub mod template;
pub mod text;
pub mod time;
pub mod tree;
pub mod verdict;
