//! Doing chores in the background, in order within each lane, so that a slow or stuck chore holds
//! up no other lane.

use crate::completion::{Completion, Completions};
use crate::machine::format::{Chore, ChoreId};
use crate::machine::{Event, Lane};
use crate::publish::Publisher;
use scavenge_common::time::seconds;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_blocking};

/// Few lanes work at once, because login nodes limit a user's threads.
const LANES_AT_ONCE: usize = 8;
const CHORES_IN_A_TURN: usize = 256;

pub struct Lanes {
    shared: Arc<Shared>,
    lanes: BTreeMap<Lane, UnboundedSender<(ChoreId, Chore)>>,
    emptying: Option<JoinHandle<()>>,
}

struct Shared {
    publisher: Publisher,
    completions: Completions,
    turns: Semaphore,
}

impl Lanes {
    pub fn new(publisher: Publisher, completions: Completions) -> Self {
        let shared = Shared { publisher, completions, turns: Semaphore::new(LANES_AT_ONCE) };
        Self { shared: Arc::new(shared), lanes: BTreeMap::new(), emptying: None }
    }

    pub fn add(&mut self, lane: Lane, id: ChoreId, chore: Chore) {
        let open = || {
            let (lane, chores) = unbounded_channel();
            tokio::spawn(work(self.shared.clone(), chores));
            lane
        };
        let _ = self.lanes.entry(lane).or_insert_with(open).send((id, chore));
    }

    /// Starts to empty the trash if need be. Returns false once the trash is empty.
    pub fn tend_trash(&mut self) -> bool {
        self.emptying.take_if(|emptying| emptying.is_finished());
        if self.emptying.is_none() && self.shared.publisher.take_has_trash() {
            let shared = self.shared.clone();
            self.emptying = Some(spawn_blocking(move || shared.publisher.empty_trash()));
        }
        self.emptying.is_some()
    }
}

async fn work(shared: Arc<Shared>, mut chores: UnboundedReceiver<(ChoreId, Chore)>) {
    let mut taken = Vec::new();
    while !taken.is_empty() || chores.recv_many(&mut taken, CHORES_IN_A_TURN).await > 0 {
        let (turn, own) = (shared.turns.acquire().await, shared.clone());
        let Ok(left) = spawn_blocking(move || own.until_stuck(taken)).await else { return };
        drop(turn);
        taken = left;
        if !taken.is_empty() {
            tokio::time::sleep(seconds(1)).await;
        }
    }
}

impl Shared {
    /// Does chores in order until one is stuck, and returns those that are left.
    fn until_stuck(&self, mut chores: Vec<(ChoreId, Chore)>) -> Vec<(ChoreId, Chore)> {
        let is_stuck = |(id, chore): &(ChoreId, Chore)| {
            let event = self.publisher.attempt(*id, chore);
            let is_stuck = matches!(event, Event::ChoreStuck(..));
            self.completions.send(Completion::Event(event)).is_err() || is_stuck
        };
        let done = chores.iter().position(is_stuck).unwrap_or(chores.len());
        chores.split_off(done)
    }
}
