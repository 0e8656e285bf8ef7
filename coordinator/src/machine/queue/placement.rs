//! Giving waiting tasks seats, the most urgent first.

use super::Queue;
use super::batch::Batch;
use super::gang::Gang;
use super::task::{Berth, Lease};
use super::waiting::Rank;
use scavenge_common::ids::{AttemptId, BatchId, TaskId};
use scavenge_common::protocol::worker::{Assignment, ToWorker};
use std::cmp::Reverse;

/// How many tasks with wishes of their own are passed over before a batch waits as a whole.
const MOST_PASSED_OVER: usize = 1000;

/// The lowest goes first.
type Urgency = (Reverse<i32>, Rank, TaskId);

impl Batch {
    fn urgency(&self, rank: Rank, number: u32) -> Urgency {
        (Reverse(self.limits().priority), rank, self.id_of(number))
    }
}

impl Queue {
    /// Whether anything of the batch may start.
    pub(super) fn is_open(&self, batch: &Batch) -> bool {
        !(self.stopped
            || self.disk_is_full()
            || batch.is_paused()
            || self.is_clearing(batch.name())
            || self.is_held(batch))
    }

    pub(in crate::machine) fn place(&mut self) {
        if !self.unplaced {
            return;
        }
        let open = self.batches.values().filter(|it| it.counts.waiting > 0 && self.is_open(it));
        let mut open: Vec<BatchId> = open.map(|batch| batch.record.id).collect();
        self.reservations.retain(|batch, _| open.contains(batch));
        let mut blocked = Vec::new();
        while let Some((urgency @ (.., id), mut berths)) = self.next_start(&mut open, &mut blocked)
        {
            let ahead = self.reserve_ahead_of(urgency, &mut blocked);
            if !ahead.is_empty() {
                let search = self
                    .search()
                    .beside(ahead.iter().filter_map(|it| self.reservations.get(it)).collect());
                let own = self.batches.get(&id.batch).zip(self.task(id));
                let Some(others) = own.and_then(|(batch, task)| search.best(batch, task)) else {
                    open.retain(|batch| *batch != id.batch);
                    blocked.push(urgency);
                    continue;
                };
                berths = others;
            }
            let is_gang = self.batches.get(&id.batch).is_some_and(|it| it.limits().gang.is_some());
            let gang = is_gang.then(|| Box::new(Gang::new(&berths)));
            self.reservations.remove(&id.batch);
            self.begin(id, Lease { gang, ..Lease::alone(berths[0], self.now) });
        }
        blocked.sort_unstable();
        self.send_spares(&blocked.iter().map(|(.., task)| task.batch).collect::<Vec<_>>());
        self.restless.clear();
        self.reservations
            .values_mut()
            .for_each(|reservation| reservation.renew_if_lapsed(self.now));
        self.unplaced = false;
    }

    /// The most urgent task that has its seats. Batches with no such task drop out of `open`, and
    /// those that only lack free seats go into `blocked`.
    fn next_start(
        &self,
        open: &mut Vec<BatchId>,
        blocked: &mut Vec<Urgency>,
    ) -> Option<(Urgency, Vec<Berth>)> {
        let (search, mut starts) = (self.search(), Vec::new());
        open.retain(|id| {
            let Some(batch) = self.batches.get(id) else { return false };
            let Some((rank, number, _)) = batch.ready().next() else { return false };
            // Most often every seat is taken, which one look shows.
            if !search.has_room(batch) {
                blocked.push(batch.urgency(rank, number));
                return false;
            }
            let start = batch.ready().take(MOST_PASSED_OVER).find_map(|(rank, number, task)| {
                Some((batch.urgency(rank, number), search.best(batch, task)?))
            });
            start.map(|start| starts.push(start)).is_some()
        });
        starts.into_iter().min_by_key(|(urgency, _)| *urgency)
    }

    /// The batches that are more urgent than this, and have seats reserved. Of those that need the
    /// same, only the first reserves.
    fn reserve_ahead_of(&mut self, urgency: Urgency, blocked: &mut [Urgency]) -> Vec<BatchId> {
        blocked.sort_unstable();
        let (mut ahead, mut kinds) = (Vec::new(), Vec::new());
        for &(.., task) in blocked.iter().take_while(|other| **other < urgency) {
            let Some(limits) = self.batches.get(&task.batch).map(Batch::limits) else { continue };
            let kind = (limits.needs, limits.gang, limits.fleet.clone(), limits.local);
            if !kinds.contains(&kind) && self.reserve(task) {
                ahead.push(task.batch);
            }
            kinds.extend((!kinds.contains(&kind)).then_some(kind));
        }
        ahead
    }

    pub(super) fn begin(&mut self, id: TaskId, lease: Lease) {
        let resumes = self.batches.get(&id.batch).is_some_and(|it| it.limits().resumes());
        let members = lease.holders().count() as u32;
        let mut number = 0;
        self.edit(id, |task| {
            task.begin_attempt(lease, resumes);
            number = task.attempts;
        });
        for rank in 0..members {
            self.send_assignment(AttemptId { task: id, number, rank });
        }
    }

    /// Tells the worker that holds the lease to run it.
    pub(super) fn send_assignment(&mut self, attempt: AttemptId) {
        let id = attempt.task;
        let mut assignment = || {
            let batch = self.batches.get(&id.batch)?;
            let task = batch.task(id.number)?;
            let (lease, revision) = (task.lease()?, batch.record.revision);
            let (_, to, seat) = lease.holders().nth(attempt.rank as usize)?;
            let (seat, worker) =
                (seat.or(lease.is_spare.then_some(lease.seat))?, self.workers.get_mut(&to)?);
            let sent = worker.specs.insert(id.batch, revision);
            let assignment = Assignment {
                attempt,
                input: batch.inputs.get(id.number as usize - 1)?.clone(),
                round: task.rounds_done + 1,
                seat,
                folders: task.folders?,
                gang: lease.gang.as_ref().map(|gang| gang.size()),
                is_spare: lease.is_spare,
                revision,
                spec: (sent != Some(revision)).then(|| batch.record.spec.clone()),
            };
            Some((to, Box::new(assignment)))
        };
        if let Some((worker, assignment)) = assignment() {
            self.send(worker, ToWorker::Assign(assignment));
        }
    }
}
