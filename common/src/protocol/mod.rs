//! The messages between the coordinator and its peers.
//!
//! Peers of different versions exchange nothing but the greeting. A type here that has
//! `#[serde(default)]` is also stored in pools.

pub mod activity;
pub mod client;
pub mod gang;
pub mod receipts;
pub mod saves;
pub mod view;
pub mod worker;

use crate::ids::WorkerId;
use crate::input::InputList;
use client::{Query, Request, RequestId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The protocol version. It opens every message, the greeting included, so that any two releases
/// can tell that they differ. Any change to a message raises it.
pub const VERSION: u16 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToCoordinator {
    Greeting,
    Worker(WorkerId, worker::FromWorker),
    /// A request. With an id, it takes effect once however often it is sent.
    Request(Option<RequestId>, Request),
    Query(Query),
    /// A page of inputs, sent ahead of the message that they belong to, which would be too large to
    /// hold twice.
    Inputs {
        page: InputList,
        of_total: usize,
    },
    /// Asks the coordinator to leave, so that the sender can start one on a better host.
    Yield,
}

impl ToCoordinator {
    pub(crate) fn inputs(&mut self) -> Option<&mut InputList> {
        match self {
            Self::Query(Query::Numbers(_, inputs)) => Some(inputs),
            Self::Request(_, Request::Submit(submission)) => Some(&mut submission.inputs),
            _ => None,
        }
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
