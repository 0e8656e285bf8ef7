//! Looking for seats among the workers as they are now.

use super::fallback::belongs_on;
use super::fit::{may_run_on, time_needed};
use crate::machine::format::{Hardware, PastSeat, WorkerSeat};
use crate::machine::parts::Parts;
use crate::machine::roster::Worker;
use crate::machine::seating::Reservation;
use crate::machine::tasks::{Class, Task};
use scavenge_common::ids::{BatchId, WorkerId};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::seats::Seat;
use scavenge_common::time::{Timestamp, seconds};
use std::cell::Cell;
use std::time::Duration;

/// A task that has lost this many workers shares none with another such task, so that those that
/// merely ran beside the culprit are not failed with it.
pub(super) const LOSSES_THAT_ISOLATE: u32 = 2;
/// Once an isolated task has run for this long, it may have company again. Each further loss makes
/// that four times as long, so a culprit that is slow to strike is alone before anything is failed.
const FIRST_ISOLATION: Duration = seconds(10);

pub struct Search<'a> {
    pub parts: &'a Parts,
    barred: Vec<&'a Hardware>,
    /// The last batch that was found free to start tasks, so that this is worked out once.
    pub(super) open_batch: Cell<Option<BatchId>>,
}

/// Which seats a search counts. The default is those that are free now.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub avoidance: Option<Avoidance>,
    /// Also count the seats that running tasks will leave, and those that were lately retired.
    pub is_patient: bool,
    /// Also count the seats beside another task that has lost workers.
    pub ignores_isolation: bool,
    /// Also count the seats that are retired or yielded, or whose workers are leaving, short of
    /// time or set aside.
    pub ignores_fitness: bool,
    /// Also count a fallback's seats for a task that does not belong there, and the reverse.
    pub ignores_fallback: bool,
    /// Count only the seats on this kind of node.
    pub image_kind: Option<u64>,
    /// The reservations whose seats must be left alone.
    pub reserved: &'a [&'a Reservation],
}

/// How far a retry keeps from where it failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Avoidance {
    Device,
    Worker,
    Node,
}

impl Scope<'_> {
    pub fn patient(self) -> Self {
        Self { is_patient: true, ignores_isolation: true, ..self }
    }
}

impl<'a> Search<'a> {
    pub fn new(parts: &'a Parts) -> Self {
        Self {
            parts,
            barred: parts.health.barred(parts.roster.available(), parts.now),
            open_batch: Cell::new(None),
        }
    }

    /// Whether any hardware is being rested, or is quarantined.
    pub fn bars_hardware(&self) -> bool {
        !self.barred.is_empty()
    }

    /// How many of the seats that the task needs are free.
    pub fn free_seats(&self, class: Class, task: &Task) -> u32 {
        self.some(class, task, Scope::default()).len() as u32
    }

    /// Whether the workers could seat the task away from all the devices that it has failed on.
    pub fn has_seats_elsewhere(&self, class: Class, task: &Task) -> bool {
        let away = Scope { avoidance: Some(Avoidance::Device), ..Scope::default() };
        self.all(class, task, away.patient()).is_some()
    }

    /// Whether the class keeps off the cards that it has outgrown, as a worker has a larger one for
    /// it.
    pub(super) fn holds_out_for_a_card(&self, class: Class) -> bool {
        let outgrown = class.options.resources.needs.learned.outgrown_card;
        outgrown > 0 && self.has_card_above(class, outgrown)
    }

    pub(super) fn has_card_above(&self, class: Class, memory: u32) -> bool {
        self.parts.roster.available().any(|info| {
            let is_larger = |at: usize| {
                info.card_memory.get(at).is_some_and(|it| *it > memory) && self.is_sound(info, at)
            };
            may_run_on(&self.parts.fleets, class, info)
                && info.capacity.find_seat(class.options.resources.needs, &[], is_larger).is_some()
        })
    }

    /// The most memory that a free seat could have while meeting the class's other needs, or `None`
    /// if there is no such seat. The check is quick, and may promise too much.
    pub(super) fn most_free_memory(&self, class: Class) -> Option<u32> {
        let (needs, mut taken) = (class.options.resources.needs.without_memory(), Vec::new());
        let free = |Worker { info, seats, .. }: &Worker| {
            taken.clear();
            taken.extend(seats.values());
            info.capacity.find_seat(needs, &taken, |_| true)?;
            Some(if taken.is_empty() { u32::MAX } else { info.capacity.memory_beside(&taken) })
        };
        self.parts.roster.workers().filter(|worker| worker.takes_tasks()).filter_map(free).max()
    }

    fn is_sound(&self, info: &WorkerInfo, at: usize) -> bool {
        let is_barred = |device| self.barred.iter().any(|it| it.holds(&info.node, Some(device)));
        info.devices.get(at).is_some_and(|device| !is_barred(device))
    }

    /// Whether that worker could seat a member of a fresh task, when it is less busy.
    pub(super) fn suits(&self, class: Class, worker: WorkerId) -> bool {
        self.seat_beside(class, Task::fresh(), worker, &[]).is_some()
    }

    pub(super) fn seat_beside(
        &self,
        class: Class,
        task: &Task,
        id: WorkerId,
        taken: &[Seat],
    ) -> Option<Seat> {
        let worker =
            self.parts.roster.get(id).filter(|it| {
                self.may_use(class, task, id, it) && self.belongs_on(class, task, it)
            })?;
        let taken = Vec::from_iter(taken.iter().copied().chain(worker.retired_seats()));
        self.seat(class, worker, &taken, &[], &[])
    }

    /// A seat for each of the task's members.
    pub(super) fn all(&self, class: Class, task: &Task, scope: Scope) -> Option<Vec<WorkerSeat>> {
        Some(self.some(class, task, scope))
            .filter(|seats| seats.len() == class.options.execution.members() as usize)
    }

    fn some(&self, class: Class, task: &Task, scope: Scope) -> Vec<WorkerSeat> {
        let failed_at: &[PastSeat] =
            if scope.avoidance.is_some() { &task.trouble().failed_at } else { &[] };
        let (wanted, mut found, mut taken) =
            (class.options.execution.members(), Vec::new(), Vec::new());
        let workers = self.parts.roster.iter();
        let counts = |(id, worker): &(WorkerId, &Worker)| match scope.ignores_fitness {
            true => worker.linked && may_run_on(&self.parts.fleets, class, &worker.info),
            false => self.may_use(class, task, *id, worker),
        };
        let belongs = |(_, it): &(WorkerId, &Worker)| {
            scope.ignores_fallback || self.belongs_on(class, task, it)
        };
        let fits = |(_, it): &(WorkerId, &Worker)| {
            scope.image_kind.is_none_or(|kind| it.info.image_kind == Some(kind))
        };
        for (id, worker) in workers.filter(counts).filter(belongs).filter(fits) {
            let here: Vec<&PastSeat> =
                failed_at.iter().filter(|it| it.node == worker.info.node).collect();
            let is_too_near = here.iter().any(|seat| match scope.avoidance {
                Some(Avoidance::Node) => true,
                Some(Avoidance::Worker) => seat.worker == id,
                Some(Avoidance::Device) | None => false,
            });
            if is_too_near || (!scope.ignores_isolation && self.would_join_a_suspect(task, worker))
            {
                continue;
            }
            taken.clear();
            if !scope.is_patient {
                taken.extend(worker.seats.values());
            }
            let awaits_retired = scope.is_patient && worker.may_regain_seats(self.parts.now);
            if !(awaits_retired || scope.ignores_fitness) {
                taken.extend(worker.retired_seats());
            }
            let claims = scope.reserved.iter().map(|it| self.claims(it, id));
            let mut claimed: Vec<_> = claims.filter(|seats| !seats.is_empty()).collect();
            while let Some(seat) = match scope.ignores_fitness {
                true => {
                    worker.info.capacity.find_seat(class.options.resources.needs, &taken, |_| true)
                }
                false => self.seat(class, worker, &taken, &claimed, &here),
            } {
                found.push(WorkerSeat(id, seat));
                if found.len() == wanted as usize {
                    return found;
                }
                taken.push(seat);
                claimed.iter_mut().for_each(|seats| seats.push(seat));
            }
        }
        found
    }

    fn belongs_on(&self, class: Class, task: &Task, worker: &Worker) -> bool {
        let fleet =
            worker.info.fleet.as_ref().and_then(|name| self.parts.fleets.registry().get(name));
        fleet.is_none_or(|fleet| belongs_on(self.parts, class, task, fleet))
    }

    fn may_use(&self, class: Class, task: &Task, id: WorkerId, worker: &Worker) -> bool {
        let has_time = |(end, lifetime): (Timestamp, _)| {
            end.since(self.parts.now) > time_needed(class, task, lifetime)
        };
        worker.takes_tasks()
            && may_run_on(&self.parts.fleets, class, &worker.info)
            && !self.parts.unfit.contains(class.id.batch, id)
            && !self.barred.iter().any(|hardware| hardware.holds(&worker.info.node, None))
            && worker.ends.zip(worker.info.lifetime).is_none_or(has_time)
    }

    /// A seat that is free beside the `taken` seats, and also beside each set of `claimed` seats.
    fn seat(
        &self,
        class: Class,
        Worker { info, yielded, .. }: &Worker,
        taken: &[Seat],
        claimed: &[Vec<Seat>],
        failed_at: &[&PastSeat],
    ) -> Option<Seat> {
        let needs = class.options.resources.needs;
        let holds_out = self.holds_out_for_a_card(class);
        let is_large =
            |at| info.card_memory.get(at).is_some_and(|it| *it > needs.learned.outgrown_card);
        let is_usable = |at: usize| {
            self.is_sound(info, at)
                && !yielded.contains(at)
                && !failed_at.iter().any(|seat| seat.devices.contains(&info.devices[at]))
                && (!holds_out || is_large(at))
                && claimed.iter().all(|seats| info.capacity.has_share(needs, seats, at))
        };
        let seat = info.capacity.find_seat(needs, taken, is_usable)?;
        claimed.iter().all(|seats| info.capacity.admits(seat, seats)).then_some(seat)
    }

    /// The seats that will be in use on a worker once the tasks in the reservation's way have
    /// ended: the reserved ones, and those of the tasks that have started since.
    fn claims(&self, reservation: &Reservation, worker: WorkerId) -> Vec<Seat> {
        let own = reservation.seats.iter().filter(|it| it.0 == worker);
        let mut claims: Vec<Seat> = own.map(|WorkerSeat(_, seat)| *seat).collect();
        if !claims.is_empty() {
            let later =
                self.seats_by_age(worker).into_iter().filter(|it| it.0 >= reservation.since);
            claims.extend(later.map(|(_, seat)| seat));
        }
        claims
    }

    pub(super) fn seats_by_age(&self, worker: WorkerId) -> Vec<(Timestamp, Seat)> {
        let Parts { roster, tasks, .. } = self.parts;
        let seats = roster.get(worker).into_iter().flat_map(|worker| &worker.seats);
        let seats =
            seats.filter_map(|(id, seat)| Some((tasks.task(id.task)?.held_since()?, *seat)));
        let mut seats: Vec<_> = seats.collect();
        seats.sort_by_key(|(since, _)| *since);
        seats
    }

    fn would_join_a_suspect(&self, task: &Task, worker: &Worker) -> bool {
        let Parts { tasks, now, .. } = self.parts;
        let is_on_trial = |other: &Task| {
            let further = other.trouble().losses.checked_sub(LOSSES_THAT_ISOLATE)?;
            let term = FIRST_ISOLATION.saturating_mul(4_u32.saturating_pow(further));
            Some(now.since(other.held_since()?) < term)
        };
        let mut others = worker.attempts.iter().filter_map(|it| tasks.task(it.task));
        task.trouble().losses >= LOSSES_THAT_ISOLATE
            && others.any(|it| is_on_trial(it) == Some(true))
    }
}
