//! Giving waiting tasks seats.

use super::batch::Batch;
use super::health::{Place, Site};
use super::task::{Lease, Task};
use super::{Queue, Worker};
use scavenge_common::ids::{BatchId, TaskId, WorkerId};
use scavenge_common::protocol::worker::{Assignment, ToWorker};
use scavenge_common::seats::Seat;
use std::cmp::Reverse;

/// A task that has lost this many workers shares none with another such task, so that those that
/// merely ran beside the culprit are not failed with it.
const LOSSES_THAT_ISOLATE: u32 = 2;
/// How many tasks with wishes of their own are passed over before a batch waits as a whole.
const MOST_PASSED_OVER: usize = 1000;

/// How far a retry keeps from where it failed.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Distance {
    None,
    OtherDevice,
    OtherWorker,
    OtherNode,
}

#[derive(Clone, Copy, PartialEq)]
enum When {
    Now,
    /// Once the worker's other tasks have ended.
    Later,
}

/// Looks for seats among the workers as they are now.
pub struct Search<'a> {
    queue: &'a Queue,
    barred: Vec<&'a Place>,
}

impl Queue {
    pub(in crate::machine) fn search(&self) -> Search<'_> {
        Search { queue: self, barred: self.barred_places() }
    }

    /// Whether anything of the batch may start.
    pub(super) fn is_open(&self, batch: &Batch) -> bool {
        !(self.stopped
            || self.disk_is_full()
            || batch.is_paused()
            || self.is_clearing(batch.name()))
    }

    pub(in crate::machine) fn place(&mut self) {
        if !self.unplaced {
            return;
        }
        let open = self.batches.values().filter(|it| it.counts.waiting > 0 && self.is_open(it));
        let mut open: Vec<BatchId> = open.map(|batch| batch.record.id).collect();
        while let Some((id, worker, seat)) = self.next_start(&mut open) {
            let resumes = self.batches.get(&id.batch).is_some_and(|it| it.limits().resumes());
            let lease = Lease { worker, seat, since: self.now };
            self.edit(id, |task| task.begin_attempt(lease, resumes));
            self.send_assignment(id);
        }
        self.unplaced = false;
    }

    /// The most urgent task that has a seat. Batches with no such task drop out of `open`.
    fn next_start(&self, open: &mut Vec<BatchId>) -> Option<(TaskId, WorkerId, Seat)> {
        let (search, mut starts) = (self.search(), Vec::new());
        open.retain(|id| {
            let Some(batch) = self.batches.get(id) else { return false };
            let mut ready = batch.ready().take(MOST_PASSED_OVER).peekable();
            // Most often every seat is taken, which one look shows.
            if ready.peek().is_none()
                || search.seat(batch, &Task::default(), Distance::None, When::Now).is_none()
            {
                return false;
            }
            let start = ready.find_map(|(rank, number, task)| {
                let urgency = (Reverse(batch.limits().priority), rank);
                Some((urgency, batch.id_of(number), search.best_seat(batch, task)?))
            });
            starts.extend(start);
            start.is_some()
        });
        let first = starts.into_iter().min_by_key(|&(urgency, id, _)| (urgency, id));
        first.map(|(_, id, (worker, seat))| (id, worker, seat))
    }

    /// Tells the worker that holds the task's lease to run it.
    pub(super) fn send_assignment(&mut self, id: TaskId) {
        let mut assignment = || {
            let batch = self.batches.get(&id.batch)?;
            let task = batch.task(id.number)?;
            let (lease, revision) = (task.lease()?, batch.record.revision);
            let sent = self.workers.get_mut(&lease.worker)?.specs.insert(id.batch, revision);
            let assignment = Assignment {
                attempt: id.attempt(task.attempts),
                input: batch.inputs.get(id.number as usize - 1)?.clone(),
                round: task.rounds_done + 1,
                seat: lease.seat,
                folders: task.folders?,
                revision,
                spec: (sent != Some(revision)).then(|| batch.record.spec.clone()),
            };
            Some((lease.worker, Box::new(assignment)))
        };
        if let Some((worker, assignment)) = assignment() {
            self.send(worker, ToWorker::Assign(assignment));
        }
    }
}

impl Search<'_> {
    fn best_seat(&self, batch: &Batch, task: &Task) -> Option<(WorkerId, Seat)> {
        let farthest = [Distance::OtherNode, Distance::OtherWorker, Distance::OtherDevice];
        for distance in farthest.into_iter().filter(|_| !task.trouble().failed_at.is_empty()) {
            if let Some(seat) = self.seat(batch, task, distance, When::Now) {
                return Some(seat);
            }
            if is_last_chance(batch, task)
                && self.seat(batch, task, distance, When::Later).is_some()
            {
                return None;
            }
        }
        self.seat(batch, task, Distance::None, When::Now)
    }

    /// Whether some worker will have a seat for the task, when it is less busy.
    pub fn has_home(&self, batch: &Batch, task: &Task) -> bool {
        self.seat(batch, task, Distance::None, When::Later).is_some()
    }

    /// Whether the task passes up free seats, to make its last attempt somewhere else.
    pub fn holds_out(&self, batch: &Batch, task: &Task) -> bool {
        is_last_chance(batch, task)
            && self.seat(batch, task, Distance::OtherDevice, When::Later).is_some()
            && self.best_seat(batch, task).is_none()
    }

    fn seat(
        &self,
        batch: &Batch,
        task: &Task,
        distance: Distance,
        when: When,
    ) -> Option<(WorkerId, Seat)> {
        let failed_at: &[Site] =
            if distance == Distance::None { &[] } else { &task.trouble().failed_at };
        let mut workers = self.queue.workers.iter().filter(|(_, worker)| worker.takes_tasks());
        workers.find_map(|(&id, worker)| {
            let (info, limits) = (&worker.info, batch.limits());
            let here = failed_at.iter().filter(|site| site.node == info.node);
            let is_too_near = here.clone().any(|site| {
                distance == Distance::OtherNode
                    || (distance == Distance::OtherWorker && site.worker == id)
            });
            if is_too_near
                || !batch.may_run_on(info)
                || self.barred.iter().any(|place| place.holds(&info.node, None))
            {
                return None;
            }
            let taken = worker.attempts.values().flatten().filter(|_| when == When::Now);
            let seat = info.capacity.find_seat(
                limits.needs,
                &taken.copied().collect::<Vec<_>>(),
                |at| {
                    info.devices.get(at).is_some_and(|device| {
                        !here.clone().any(|site| site.devices.contains(device))
                            && !self
                                .barred
                                .iter()
                                .any(|place| place.holds(&info.node, Some(device)))
                    })
                },
            )?;
            let is_alone = when == When::Later || !self.would_join_a_suspect(task, worker);
            (is_alone && self.has_time(batch, task, worker)).then_some((id, seat))
        })
    }

    fn has_time(&self, batch: &Batch, task: &Task, worker: &Worker) -> bool {
        let Some((end, lifetime)) = worker.ends.zip(worker.info.lifetime) else { return true };
        end.since(self.queue.now) > batch.time_needed(task, lifetime)
    }

    fn would_join_a_suspect(&self, task: &Task, worker: &Worker) -> bool {
        let is_suspect = |task: &Task| task.trouble().losses >= LOSSES_THAT_ISOLATE;
        let mut others = worker.attempts.keys().filter_map(|other| self.queue.task(other.task));
        is_suspect(task) && others.any(is_suspect)
    }
}

/// Earlier retries take any free seat; the last one waits for another place, if there is one.
fn is_last_chance(batch: &Batch, task: &Task) -> bool {
    !task.trouble().failed_at.is_empty() && task.trouble().spent >= batch.limits().retries
}
