//! The messages between the coordinator and its peers.

pub mod activity;
pub mod client;
pub mod gang;
pub mod view;
pub mod worker;

use crate::ids::WorkerId;
use crate::input::InputList;
use client::{Query, Request};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Opens every message, the greeting included, so that any two releases can tell that they differ.
pub const VERSION: u16 = 1;
/// Counts the additions to a version. Peers of different editions work together, as long as neither
/// is asked for what it lacks. A peer that states none is of edition zero.
pub const EDITION: u16 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToCoordinator {
    Greeting,
    Worker(WorkerId, worker::FromWorker),
    Request(Request),
    Query(Query),
    /// From edition 2.
    Once(client::RequestId, Request),
    /// A page of the inputs of the next other message, which would be too large to hold twice.
    /// From edition 2.
    Inputs {
        page: InputList,
        of_total: usize,
    },
    /// Asks it to leave, so that the sender can start one on a better host. From edition 2.
    Yield,
}

impl ToCoordinator {
    pub(crate) fn inputs(&mut self) -> Option<&mut InputList> {
        let request = match self {
            Self::Query(Query::Numbers(_, inputs)) => return Some(inputs),
            Self::Query(Query::Preview(request)) => &mut **request,
            Self::Request(request) | Self::Once(_, request) => request,
            _ => return None,
        };
        if let Request::Submit(submission) = request { Some(&mut submission.inputs) } else { None }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromCoordinator {
    Greeting,
    Worker(worker::ToWorker),
    Reply(client::Reply),
}

#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    #[error("the other end speaks protocol version {0}, and this scavenge speaks {VERSION}")]
    Version(u16),
    #[error("malformed message")]
    Malformed,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    rmp_serde::encode::write_named(&mut bytes, message).expect("our messages encode into memory");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Undecodable> {
    let (version, body) = bytes.split_first_chunk().ok_or(Undecodable::Malformed)?;
    match u16::from_be_bytes(*version) {
        // The decoder's own error can quote the message, which may hold secrets.
        VERSION => rmp_serde::from_slice(body).map_err(|_| Undecodable::Malformed),
        other => Err(Undecodable::Version(other)),
    }
}
