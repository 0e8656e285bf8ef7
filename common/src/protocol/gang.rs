//! How the members of a gang start and stop together.
//!
//! Rank 0 makes the folders and proposes a rendezvous. The others answer with those of its
//! addresses that they can reach. When all are ready, all start. Members state their state in every
//! heartbeat, and the coordinator repeats its command in answer.

use serde::{Deserialize, Serialize};

/// Where rank 0 will listen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rendezvous {
    /// The addresses of rank 0's node, best first.
    pub hosts: Vec<String>,
    pub port: u16,
    /// A random number that tells rank 0's worker from whatever else answers at an address.
    pub token: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemberState {
    /// The member holds its seat, and can reach these addresses.
    Ready(Rendezvous),
    /// The member has been warned or timed out, and the others should save too.
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GangCommand {
    /// Find out which of these addresses can be reached.
    Probe(Rendezvous),
    /// Start the command, with the rendezvous at the first address.
    Start(Rendezvous),
    /// The attempt is over: save if you can, and end.
    Halt,
}
