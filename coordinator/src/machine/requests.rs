//! Requests take effect once, and one at a time.
//!
//! One that changes many tasks is a sweep of several commits, so that memory stays small and
//! heartbeats are answered in between. Its first commit stores it whole, so a restart finishes it.

use super::effects::{Effect, Outbox};
use super::event::Ticket;
use super::format::{Record, RecordKey, Sweep};
use scavenge_common::ids::BatchId;
use scavenge_common::protocol::client::{Answer, Request, RequestId};
use std::collections::VecDeque;

/// Only recent answers are needed, as a command asks again within seconds of a restart.
const ANSWERS_KEPT: usize = 256;

#[derive(Default)]
pub struct Requests {
    waiting: VecDeque<(Ticket, Option<RequestId>, Request)>,
    /// The sweep under way, with the ticket to reply to unless an earlier coordinator began it.
    sweep: Option<(Option<Ticket>, Sweep)>,
    answers: VecDeque<(u64, RequestId, Answer)>,
}

impl Requests {
    pub fn restore_answer(&mut self, serial: u64, id: RequestId, answer: Answer) {
        self.answers.push_back((serial, id, answer));
    }

    pub fn restore_sweep(&mut self, sweep: Sweep) {
        self.sweep = Some((None, sweep));
    }

    pub fn resume(&self, out: &mut Outbox) {
        if self.sweep.is_some() {
            out.push(Effect::Continue);
        }
    }

    pub fn receive(&mut self, ticket: Ticket, id: Option<RequestId>, request: Request) {
        self.waiting.push_back((ticket, id, request));
    }

    /// The next request to carry out. A repeated request gets its stored answer instead.
    pub fn next(&mut self, out: &mut Outbox) -> Option<(Ticket, Option<RequestId>, Request)> {
        while self.sweep.is_none() {
            let (ticket, id, request) = self.waiting.pop_front()?;
            match self.answers.iter().find(|(_, known, _)| Some(*known) == id) {
                Some((.., answer)) => out.push(Effect::Reply(ticket, Ok(answer.clone()))),
                None => return Some((ticket, id, request)),
            }
        }
        None
    }

    pub fn answer(
        &mut self,
        ticket: Option<Ticket>,
        id: Option<RequestId>,
        answer: Answer,
        out: &mut Outbox,
    ) {
        if let Some(id) = id {
            let serial = self.answers.back().map_or(0, |(last, ..)| last + 1);
            out.put(Record::Answer(serial, id, answer.clone()));
            self.answers.push_back((serial, id, answer.clone()));
        }
        if self.answers.len() > ANSWERS_KEPT
            && let Some((oldest, ..)) = self.answers.pop_front()
        {
            out.delete(RecordKey::answer(oldest));
        }
        if let Some(ticket) = ticket {
            out.push(Effect::Reply(ticket, Ok(answer)));
        }
    }

    /// Keeps an unfinished sweep until what it has changed so far is on disk.
    pub fn suspend(&mut self, ticket: Option<Ticket>, sweep: Sweep, out: &mut Outbox) {
        out.put(Record::Sweep(sweep.clone()));
        out.push(Effect::Continue);
        self.sweep = Some((ticket, sweep));
    }

    pub fn take_sweep(&mut self, out: &mut Outbox) -> Option<(Option<Ticket>, Sweep)> {
        let sweep = self.sweep.take()?;
        out.delete(RecordKey::sweep());
        out.replan();
        Some(sweep)
    }

    pub fn is_sweeping(&self, batch: BatchId) -> bool {
        self.sweep.iter().flat_map(|(_, sweep)| &sweep.passes).any(|pass| pass.batch == batch)
    }

    pub fn is_idle(&self) -> bool {
        self.sweep.is_none()
    }
}
