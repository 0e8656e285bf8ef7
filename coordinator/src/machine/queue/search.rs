//! Looking for seats among the workers as they are now.

use super::batch::Batch;
use super::health::{Place, Site};
use super::reservation::Reservation;
use super::task::{Berth, Task};
use super::{Queue, Worker};
use scavenge_common::ids::WorkerId;
use scavenge_common::seats::Seat;

/// A task that has lost this many workers shares none with another such task, so that those that
/// merely ran beside the culprit are not failed with it.
const LOSSES_THAT_ISOLATE: u32 = 2;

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

pub struct Search<'a> {
    queue: &'a Queue,
    barred: Vec<&'a Place>,
    reservations: Vec<&'a Reservation>,
}

impl Queue {
    pub(in crate::machine) fn search(&self) -> Search<'_> {
        Search { queue: self, barred: self.barred_places(), reservations: Vec::new() }
    }
}

impl<'a> Search<'a> {
    /// For tasks that must leave these reservations alone.
    pub(super) fn beside(self, reservations: Vec<&'a Reservation>) -> Self {
        Self { reservations, ..self }
    }

    /// A seat for each of the task's members.
    pub(super) fn best(&self, batch: &Batch, task: &Task) -> Option<Vec<Berth>> {
        let farthest = [Distance::OtherNode, Distance::OtherWorker, Distance::OtherDevice];
        for distance in farthest.into_iter().filter(|_| !task.trouble().failed_at.is_empty()) {
            if let Some(berths) = self.all(batch, task, distance, When::Now) {
                return Some(berths);
            }
            if is_last_chance(batch, task) && self.all(batch, task, distance, When::Later).is_some()
            {
                return None;
            }
        }
        self.all(batch, task, Distance::None, When::Now)
    }

    /// Whether a fresh task of the batch could start now.
    pub(super) fn has_room(&self, batch: &Batch) -> bool {
        self.all(batch, Task::fresh(), Distance::None, When::Now).is_some()
    }

    /// Whether the workers will have seats for the task, when they are less busy.
    pub fn has_home(&self, batch: &Batch, task: &Task) -> bool {
        self.all(batch, task, Distance::None, When::Later).is_some()
    }

    /// Whether the task passes up free seats, to make its last attempt somewhere else.
    pub fn holds_out(&self, batch: &Batch, task: &Task) -> bool {
        is_last_chance(batch, task)
            && self.all(batch, task, Distance::OtherDevice, When::Later).is_some()
            && self.best(batch, task).is_none()
    }

    /// How many of the seats that one of its tasks needs are free.
    pub fn free_seats(&self, batch: &Batch, task: &Task) -> u32 {
        self.some(batch, task, Distance::None, When::Now).len() as u32
    }

    /// Whether that worker could seat a member of a fresh task, when it is less busy.
    pub(super) fn suits(&self, batch: &Batch, worker: WorkerId) -> bool {
        self.seat_beside(batch, Task::fresh(), worker, &[]).is_some()
    }

    pub(super) fn seat_beside(
        &self,
        batch: &Batch,
        task: &Task,
        id: WorkerId,
        taken: &[Seat],
    ) -> Option<Seat> {
        let worker =
            self.queue.workers.get(&id).filter(|it| self.may_use(batch, task, (&id, it)))?;
        self.seat(batch, worker, taken, &[], &[])
    }

    fn all(&self, batch: &Batch, task: &Task, far: Distance, when: When) -> Option<Vec<Berth>> {
        Some(self.some(batch, task, far, when))
            .filter(|berths| berths.len() == batch.limits().members() as usize)
    }

    fn some(&self, batch: &Batch, task: &Task, distance: Distance, when: When) -> Vec<Berth> {
        let failed_at: &[Site] =
            if distance == Distance::None { &[] } else { &task.trouble().failed_at };
        let (wanted, mut berths, mut taken) = (batch.limits().members(), Vec::new(), Vec::new());
        for (&id, worker) in self.queue.workers.iter().filter(|it| self.may_use(batch, task, *it)) {
            let here: Vec<&Site> =
                failed_at.iter().filter(|it| it.node == worker.info.node).collect();
            let is_too_near = here.iter().any(|site| {
                distance == Distance::OtherNode
                    || (distance == Distance::OtherWorker && site.worker == id)
            });
            if is_too_near || (when == When::Now && self.would_join_a_suspect(task, worker)) {
                continue;
            }
            taken.clear();
            taken.extend(worker.seats.values().filter(|_| when == When::Now));
            let claims = self.reservations.iter().map(|it| it.claims(self.queue, id));
            let mut claimed: Vec<_> = claims.filter(|seats| !seats.is_empty()).collect();
            while let Some(seat) = self.seat(batch, worker, &taken, &claimed, &here) {
                berths.push((id, seat));
                if berths.len() == wanted as usize {
                    return berths;
                }
                taken.push(seat);
                claimed.iter_mut().for_each(|seats| seats.push(seat));
            }
        }
        berths
    }

    fn may_use(&self, batch: &Batch, task: &Task, (id, worker): (&WorkerId, &Worker)) -> bool {
        let has_time = |(end, lifetime): (scavenge_common::time::Timestamp, _)| {
            end.since(self.queue.now) > batch.time_needed(task, lifetime)
        };
        worker.takes_tasks()
            && batch.may_run_on(&worker.info)
            && !batch.unfit.contains(id)
            && !self.barred.iter().any(|place| place.holds(&worker.info.node, None))
            && worker.ends.zip(worker.info.lifetime).is_none_or(has_time)
    }

    /// One that is free beside those `taken`, and also beside each set of those `claimed`.
    fn seat(
        &self,
        batch: &Batch,
        Worker { info, retired, .. }: &Worker,
        taken: &[Seat],
        claimed: &[Vec<Seat>],
        failed_at: &[&Site],
    ) -> Option<Seat> {
        let needs = batch.limits().needs;
        let is_sound = |device: &String| {
            !failed_at.iter().any(|site| site.devices.contains(device))
                && !self.barred.iter().any(|place| place.holds(&info.node, Some(device)))
        };
        let is_usable = |at: usize| {
            info.devices.get(at).is_some_and(is_sound)
                && claimed.iter().all(|seats| info.capacity.has_share(needs, seats, at))
        };
        let taken: Vec<Seat> =
            taken.iter().chain(retired.iter().map(|it| &it.1)).copied().collect();
        let seat = info.capacity.find_seat(needs, &taken, is_usable)?;
        claimed.iter().all(|seats| info.capacity.admits(seat, seats)).then_some(seat)
    }

    fn would_join_a_suspect(&self, task: &Task, worker: &Worker) -> bool {
        let is_suspect = |task: &Task| task.trouble().losses >= LOSSES_THAT_ISOLATE;
        let mut others = worker.attempts.iter().filter_map(|other| self.queue.task(other.task));
        is_suspect(task) && others.any(is_suspect)
    }
}

/// Earlier retries take any free seat; the last one waits for another place, if there is one.
fn is_last_chance(batch: &Batch, task: &Task) -> bool {
    !task.trouble().failed_at.is_empty() && task.trouble().spent >= batch.limits().retries
}
