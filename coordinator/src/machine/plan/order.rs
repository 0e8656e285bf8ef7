//! Which task starts next: the most urgent that can.

use super::reservation::{Claim, claim};
use super::search::{Scope, Search};
use super::start::{Wait, can_start, gate};
use crate::machine::format::WorkerSeat;
use crate::machine::parts::Parts;
use crate::machine::seating::Reservation;
use crate::machine::tasks::{Batch, Rank, Task};
use scavenge_common::ids::{BatchId, TaskId};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// How many tasks with wishes of their own are passed over before a batch waits as a whole.
const MOST_PASSED_OVER: usize = 1000;

/// The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    priority: Reverse<i32>,
    rank: Rank,
    task: TaskId,
}

pub struct Start {
    urgency: Urgency,
    pub seats: Vec<WorkerSeat>,
}

/// One round of placement, which goes on until nothing more can start.
pub struct Round {
    /// The batches that may yet start a task.
    open: Vec<BatchId>,
    /// The first task of each that only lacks free seats.
    blocked: Vec<Urgency>,
    /// Tasks with wishes of their own, which reservations leave no seats for.
    passed_over: BTreeSet<TaskId>,
    waits_for_time: bool,
}

/// The reservations that a start must leave alone.
#[derive(Default)]
pub struct Ahead {
    pub batches: Vec<BatchId>,
    /// Those of them that have yet to be made.
    pub new: Vec<(BatchId, Vec<WorkerSeat>)>,
}

impl Urgency {
    fn of(batch: &Batch, rank: Rank, number: u32) -> Self {
        Self { priority: Reverse(batch.limits().priority), rank, task: batch.id_of(number) }
    }
}

impl Start {
    pub fn task(&self) -> TaskId {
        self.urgency.task
    }
}

impl Round {
    pub fn new(parts: &Parts) -> Self {
        let open =
            parts.tasks.batches().filter(|it| it.counts.waiting > 0 && gate(parts, it).is_ok());
        Self {
            open: open.map(Batch::id).collect(),
            blocked: Vec::new(),
            passed_over: BTreeSet::new(),
            waits_for_time: false,
        }
    }

    pub fn open(&self) -> &[BatchId] {
        &self.open
    }

    /// The most urgent task that has its seats, if reservations are left aside.
    pub fn next(&mut self, parts: &Parts) -> Option<Start> {
        let (search, mut starts) = (Search::new(parts), Vec::new());
        self.open.retain(|id| {
            let Some(batch) = parts.tasks.batch(*id) else { return false };
            let Some((rank, number, _)) = batch.ready().next() else { return false };
            // Most often every seat is taken, which one look shows.
            if search
                .all(batch, Task::fresh(), Scope { ignores_fallback: true, ..Scope::default() })
                .is_none()
            {
                self.blocked.push(Urgency::of(batch, rank, number));
                return false;
            }
            let ready = batch.ready().take(MOST_PASSED_OVER);
            let mut ready =
                ready.filter(|(_, number, _)| !self.passed_over.contains(&batch.id_of(*number)));
            let start = ready.find_map(|(rank, number, task)| {
                let seats = can_start(&search, batch, task, &[]);
                self.waits_for_time |= seats == Err(Wait::Isolated);
                Some(Start { urgency: Urgency::of(batch, rank, number), seats: seats.ok()? })
            });
            start.map(|start| starts.push(start)).is_some()
        });
        self.blocked.sort_unstable();
        starts.into_iter().min_by_key(|start| start.urgency)
    }

    /// Of the more urgent batches that need the same, only the first reserves.
    pub fn ahead_of(&self, start: &Start, parts: &Parts) -> Ahead {
        let (mut ahead, mut kinds) = (Ahead::default(), Vec::new());
        for Urgency { task: id, .. } in self.blocked.iter().take_while(|it| **it < start.urgency) {
            let Some((batch, task)) = parts.tasks.batch(id.batch).zip(parts.tasks.task(*id)) else {
                continue;
            };
            let limits = batch.limits();
            let kind = (limits.needs, limits.gang, &limits.fleet, limits.local);
            if kinds.contains(&kind) {
                continue;
            }
            kinds.push(kind);
            match claim(&Search::new(parts), batch, task) {
                Claim::None => continue,
                Claim::AsBefore => {}
                Claim::New(seats) => ahead.new.push((id.batch, seats)),
            }
            ahead.batches.push(id.batch);
        }
        ahead
    }

    /// The same start beside the reservations of these batches. Without one, the round goes on.
    pub fn beside(&mut self, start: Start, ahead: &[BatchId], parts: &Parts) -> Option<Start> {
        if ahead.is_empty() {
            return Some(start);
        }
        let (id, urgency) = (start.task(), start.urgency);
        let reserved: Vec<_> =
            ahead.iter().filter_map(|it| parts.seating.reservation(*it)).collect();
        let (batch, task) = parts.tasks.batch(id.batch).zip(parts.tasks.task(id))?;
        let seats = can_start(&Search::new(parts), batch, task, &reserved);
        match seats {
            Ok(_) => {}
            Err(Wait::Elsewhere) => _ = self.passed_over.insert(id),
            Err(_) => {
                self.open.retain(|batch| *batch != id.batch);
                self.blocked.push(urgency);
            }
        }
        Some(Start { urgency, seats: seats.ok()? })
    }

    /// Whether some task waits for nothing but time to pass.
    pub fn waits_for_time(&self) -> bool {
        self.waits_for_time
    }

    /// Once nothing more can start: the batches that wait for seats, the most urgent first.
    pub fn blocked(&self) -> Vec<BatchId> {
        self.blocked.iter().map(|urgency| urgency.task.batch).collect()
    }
}

/// The reservations of the other batches whose first tasks are more urgent than this task.
pub fn reserved_ahead_of<'a>(parts: &'a Parts, batch: &Batch, task: &Task) -> Vec<&'a Reservation> {
    let own = batch.rank_of(task).map(|rank| (Reverse(batch.limits().priority), rank, batch.id()));
    let first = |other: &Batch| {
        Some((Reverse(other.limits().priority), other.ready().next()?.0, other.id()))
    };
    let is_ahead = |id| parts.tasks.batch(id).and_then(first).is_some_and(|it| Some(it) < own);
    let others = parts.seating.reservations().filter(|(id, _)| *id != batch.id() && is_ahead(*id));
    others.map(|(_, reservation)| reservation).collect()
}
