//! What work done off the loop sends back to it.

use crate::machine::{Effect, Event, Ticket};
use scavenge_common::protocol::client::Reply;
use std::io;
use tokio::sync::mpsc::UnboundedSender;

pub enum Completion {
    Event(Event),
    Committed { count: usize, then: Vec<Effect> },
    Filled(Ticket, Reply),
    Fatal(io::Error),
}

pub type Completions = UnboundedSender<Completion>;
