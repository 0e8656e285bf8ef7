//! The coordinator's decisions: events go in, effects come out. Nothing below here touches a file,
//! a socket or a clock.
//!
//! The shell must keep one rule: an effect happens only after every [`Effect::Store`] of the same
//! `apply`, and of all before it, is on disk. Only [`Effect::Pulse`] and [`Effect::Log`] may go
//! ahead.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod explain;
mod failures;
pub mod fleet;
pub mod queue;
pub mod records;
#[cfg(test)]
mod tests;
mod views;

use fleet::{Fleets, SlurmAnswer, SlurmCall};
use queue::Queue;
use queue::chores::{Chore, ChoreId};
use records::{Record, Write};
use scavenge_common::ids::WorkerId;
use scavenge_common::inbox::Letter;
use scavenge_common::protocol::client::{Answer, Placement, Reply, Request, Submission};
use scavenge_common::protocol::worker::{FromWorker, ToWorker};
use scavenge_common::time::Timestamp;
use std::time::Duration;

/// How often the machine needs an [`Event::Tick`].
pub const TICK: Duration = Duration::from_millis(200);

/// Tells the shell whom a reply is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Event {
    Tick,
    Worker(WorkerId, FromWorker),
    /// Its connection closed. It may come back.
    LinkLost(WorkerId),
    /// Its process is known to be gone.
    WorkerDied(WorkerId),
    InboxRead(Vec<Letter>),
    Request(Ticket, Request),
    ChoreDone(ChoreId),
    /// The output to publish is nowhere to be found.
    OutputMissing(ChoreId),
    /// The oldest chore fails, and is being tried again.
    ChoreStuck(String),
    DiskProbed {
        full: bool,
    },
    Slurm(SlurmAnswer),
}

#[derive(Debug)]
pub enum Effect {
    Store(Write),
    Pulse(WorkerId),
    Send(WorkerId, ToWorker),
    Reply(Ticket, Reply),
    /// To be done in the order given.
    Chore(ChoreId, Chore),
    ReadInbox,
    RemoveLetter(String),
    ProbeDisk,
    Slurm(SlurmCall),
    Log(String),
}

pub struct Machine {
    queue: Queue,
    fleets: Fleets,
}

impl Machine {
    /// An empty pool, to [`restore`](Self::restore) records into.
    pub fn new(lease: Duration, stopped: bool, now: Timestamp) -> Self {
        Self { queue: Queue::new(lease, stopped, now), fleets: Fleets::new(lease, now) }
    }

    /// Records must come in the order of their keys.
    pub fn restore(&mut self, record: Record) {
        match record {
            Record::Fleet(fleet) => self.fleets.restore(fleet),
            Record::Worker(id, info) => {
                self.fleets.restore_pilot(&info);
                self.queue.restore(Record::Worker(id, info));
            }
            other => self.queue.restore(other),
        }
    }

    /// Takes up what the last coordinator left unfinished.
    pub fn start(&mut self, letters: Vec<Letter>, now: Timestamp) -> Vec<Effect> {
        self.queue.start(now);
        self.queue.offers = self.fleets.offers();
        self.apply(Event::InboxRead(letters), now)
    }

    pub fn apply(&mut self, event: Event, now: Timestamp) -> Vec<Effect> {
        self.queue.advance(now);
        self.fleets.advance(now);
        let steers = matches!(event, Event::Tick | Event::Slurm(_) | Event::Request(..));
        let mut reply = None;
        match event {
            Event::Tick => self.queue.tick(),
            Event::Worker(worker, message) => self.queue.hear(worker, message),
            Event::LinkLost(worker) => self.queue.link_lost(worker),
            Event::WorkerDied(worker) => self.queue.worker_died(worker),
            Event::InboxRead(letters) => self.queue.read_inbox(letters),
            Event::Request(ticket, request) => {
                reply = Some(Effect::Reply(ticket, self.grant(request)));
            }
            Event::ChoreDone(chore) => self.queue.finish_chore(chore, true),
            Event::OutputMissing(chore) => self.queue.finish_chore(chore, false),
            Event::ChoreStuck(cause) => self.queue.stuck_chore = Some(cause),
            Event::DiskProbed { full } => self.queue.disk_probed(full),
            Event::Slurm(answer) => self.fleets.hear(answer),
        }
        self.queue.place();
        for news in self.queue.take_news() {
            self.fleets.learn(news);
        }
        if steers {
            self.queue.offers = self.fleets.offers();
            let queue = &self.queue;
            let demand = |name: &_, shape, size| queue.demand(name, shape, size);
            self.fleets.steer(queue.stopped, demand, || queue.nodes_to_exclude());
        }
        for (job, fate) in self.fleets.take_fates() {
            self.queue.meet_fate(job, fate);
        }
        let mut effects = self.queue.take_effects();
        effects.extend(self.fleets.take_effects().into_iter().chain(reply));
        effects
    }

    fn grant(&mut self, request: Request) -> Reply {
        match request {
            Request::Submit(submission) => self.submit(*submission),
            Request::Retry { tasks, redo } => self.queue.retry(&tasks, redo).map(Answer::Changed),
            Request::Cancel(tasks) => self.queue.cancel(&tasks).map(Answer::Changed),
            Request::Remove(batch) => self.queue.remove(&batch).map(Answer::Changed),
            Request::SetFleet(order) => {
                let name = self.fleets.name_for(&order);
                self.fleets.set(name.clone(), order);
                Ok(Answer::Fleet(name))
            }
            Request::ScaleFleet(name, size) => self.fleets.scale(&name, size).map(Answer::Changed),
            Request::RemoveFleet(name) => self.fleets.remove(&name).map(Answer::Changed),
            Request::LiftQuarantine(node) => self.queue.lift(node.as_deref()).map(Answer::Changed),
            Request::Stop => Ok(Answer::Changed(self.queue.set_stopped(true))),
            Request::Resume => Ok(Answer::Changed(self.queue.set_stopped(false))),
        }
    }

    fn submit(&mut self, submission: Submission) -> Reply {
        if submission.parent.is_some() {
            return self.queue.adopt(submission).map(Answer::Submitted);
        }
        let Submission { mut spec, inputs, on_change, placement, .. } = submission;
        let before = self.queue.named(&spec.name).map(|batch| batch.limits());
        let (fleet, local) = match &placement {
            Placement::AsBefore => before.map_or((None, false), |it| (it.fleet.clone(), it.local)),
            Placement::Local => (None, true),
            Placement::Fleet(name) => (Some(name.clone()), false),
            Placement::Pilots(order) => (Some(self.fleets.name_for(order)), false),
        };
        (spec.limits.fleet, spec.limits.local) = (fleet.clone(), local);
        let receipt = self.queue.submit(spec, inputs, on_change)?;
        if let (Placement::Pilots(order), Some(name)) = (placement, fleet) {
            self.fleets.set(name, order);
        }
        Ok(Answer::Submitted(receipt))
    }

    pub fn is_stopped(&self) -> bool {
        self.queue.stopped
    }

    /// Whether no worker, pilot, chore or Slurm call needs a coordinator.
    pub fn is_idle(&self) -> bool {
        self.queue.is_idle() && self.fleets.is_idle(self.queue.stopped)
    }

    /// The answer to a heartbeat.
    pub fn pulse(&self, worker: WorkerId) -> ToWorker {
        let expects_work = self.queue.expects_work() || self.fleets.is_held_back();
        ToWorker::Pulse {
            lease: self.queue.lease,
            expects_work,
            expects_gang: self.queue.expects_gang(worker),
            edition: scavenge_common::protocol::EDITION,
        }
    }

    /// Whether that worker can be sent several messages as one.
    pub fn takes_bundles(&self, worker: WorkerId) -> bool {
        self.queue.workers.get(&worker).is_some_and(|worker| worker.info.edition > 0)
    }

    pub fn has_pilots(&self) -> bool {
        !self.fleets.pilots.is_empty()
    }

    pub fn has_unfinished_tasks(&self) -> bool {
        self.queue.batches.values().any(|batch| batch.counts.unfinished() > 0)
    }

    pub fn is_calling_slurm(&self) -> bool {
        self.fleets.is_calling()
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }
}
