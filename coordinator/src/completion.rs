//! The results that background work sends back to the server's loop.

use crate::machine::{Effect, Event, Ticket};
use crate::storage::Store;
use scavenge_common::protocol::client::Reply;
use std::io;
use tokio::sync::mpsc::UnboundedSender;

pub enum Completion {
    Event(Event),
    Committed {
        count: usize,
        then: Vec<Effect>,
    },
    /// This many removed batches have left the store, which may now be another.
    Purged(usize, Store),
    Filled(Ticket, Reply),
    Fatal(io::Error),
}

pub type Completions = UnboundedSender<Completion>;
