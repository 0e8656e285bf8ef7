//! What the machine asks of its shell.

use super::calls::Call;
use super::event::Ticket;
use super::format::{Chore, ChoreId, Record, RecordKey, Write};
use scavenge_common::fleet::Site;
use scavenge_common::ids::{BatchId, Name, WorkerId};
use scavenge_common::protocol::client::Reply;
use scavenge_common::protocol::worker::ToWorker;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The chores that touch this batch's results or its tasks' folders.
    Batch(Name),
    /// The chores that no result depends on.
    Other,
    /// The user's `--notify` commands, which may be slow.
    Notices,
}

#[derive(Debug)]
pub enum Effect {
    Store(Write),
    HeartbeatReply(WorkerId),
    Send(WorkerId, ToWorker),
    Reply(Ticket, Reply),
    /// Do this chore after the earlier ones of its lane, whatever becomes of other lanes.
    Chore(Lane, ChoreId, Chore),
    /// Delete what the store still holds of this removed batch, at any pace.
    Purge(BatchId),
    /// Send `Event::Continue` once the writes so far are on disk, as a sweep has more to change.
    Continue,
    ReadInbox,
    RemoveLetter(String),
    ProbeDisk,
    Call(Site, Call),
    Log(String),
}

/// Where the parts leave what follows from an event.
#[derive(Default)]
pub struct Outbox {
    effects: Vec<Effect>,
    needs_plan: bool,
}

impl Outbox {
    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn put(&mut self, record: Record) {
        self.push(Effect::Store(Write::Put(Box::new(record))));
    }

    pub fn delete(&mut self, key: RecordKey) {
        self.push(Effect::Store(Write::Delete(key)));
    }

    pub fn send(&mut self, worker: WorkerId, message: ToWorker) {
        self.push(Effect::Send(worker, message));
    }

    pub fn log(&mut self, line: String) {
        self.push(Effect::Log(line));
    }

    /// Asks for a round of placement, as something has changed that could let a task start.
    pub fn replan(&mut self) {
        self.needs_plan = true;
    }

    /// Whether anything has changed that is stored, or that placement goes by.
    pub fn has_news(&self) -> bool {
        self.needs_plan || self.effects.iter().any(|it| matches!(it, Effect::Store(_)))
    }

    pub fn take_replan(&mut self) -> bool {
        std::mem::take(&mut self.needs_plan)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}
