//! How the members of a gang start and stop together.
//!
//! Rank 0 makes the folders and proposes a meeting. The others answer with the addresses of it that
//! they can reach. When all are ready, all start. Members state their stage in every heartbeat, and
//! the coordinator repeats its cue in answer.

use serde::{Deserialize, Serialize};

/// Where rank 0 will listen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rendezvous {
    /// Best first.
    pub hosts: Vec<String>,
    pub port: u16,
    /// Tells rank 0's worker from whatever else answers at an address.
    pub token: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemberState {
    /// It holds its seat, and reaches these addresses.
    Ready(Rendezvous),
    /// It has been warned or timed out, and the others should save too.
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GangCommand {
    /// Try these addresses.
    Probe(Rendezvous),
    /// Meet at the first address.
    Start(Rendezvous),
    /// The attempt is over: save if you can, and end.
    Halt,
}
