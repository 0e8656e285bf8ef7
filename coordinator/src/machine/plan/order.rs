//! Which task starts next: the most urgent that can.

use super::reservation::{ReservationChoice, claim};
use super::search::{Scope, Search};
use super::spares::spares_for_a_seat;
use super::start::{Place, Wait, can_start, check_batch_wide};
use crate::machine::format::{Turn, WorkerSeat};
use crate::machine::parts::Parts;
use crate::machine::seating::Reservation;
use crate::machine::tasks::{Batch, Class, ClassId, Head, Rank, Task};
use scavenge_common::ids::{BatchId, TaskId, WorkerId};
use scavenge_common::seats::Needs;
use scavenge_common::spec::Condition;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

/// How many tasks that cannot start for reasons of their own are passed over before their class
/// waits as a whole.
const MOST_PASSED_OVER: usize = 1000;

/// While none of them could start, a round looks at no more than this many of a batch's classes that
/// differ only in memory, time or priority. They stand for the thousands that a table can have.
const ENOUGH_OF_A_SHAPE: usize = 16;

/// A batch is near its end when it has no more fresh tasks than this for each that runs.
const LAST_WAVES: u64 = 3;

/// The order in which tasks start. The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    priority: Reverse<i32>,
    rank: Rank,
    task: TaskId,
}

pub struct Start {
    urgency: Urgency,
    class: ClassId,
    pub seats: Vec<WorkerSeat>,
}

/// One round of placement, which goes on until nothing more can start.
pub struct PlacementRound {
    /// The batches whose tasks may start.
    batches: Vec<BatchId>,
    /// The classes that may yet start a task, each with the greatest urgency that this task can
    /// have.
    open: BTreeSet<(Urgency, ClassId)>,
    /// The classes that only lack free seats, by the urgency of their first tasks.
    blocked: BTreeSet<(Urgency, ClassId)>,
    /// Tasks that must avoid some seats, and for which reservations leave no others.
    passed_over: BTreeSet<TaskId>,
    waits_for_time: bool,
    /// For each shape of a batch, the last class that the round has drawn, and how many it has.
    cursors: BTreeMap<(BatchId, Needs), (Head, usize)>,
    drawn: BTreeSet<ClassId>,
}

/// The reservations that a start must leave alone.
#[derive(Default)]
pub struct ReservedAhead {
    pub batches: Vec<BatchId>,
    /// The reservations of `batches` that have yet to be made.
    pub new: Vec<(BatchId, Needs, Vec<WorkerSeat>)>,
}

impl Urgency {
    fn of(class: Class, rank: Rank, number: u32) -> Self {
        Self {
            priority: Reverse(class.options.resources.priority),
            rank,
            task: class.batch.id_of(number),
        }
    }

    fn of_first(class: Class) -> Option<Self> {
        class.ready().next().map(|(rank, number, _)| Self::of(class, rank, number))
    }
}

impl Start {
    pub fn task(&self) -> TaskId {
        self.urgency.task
    }
}

impl PlacementRound {
    pub fn new(parts: &Parts) -> Self {
        let is_open = |it: &&Batch| it.counts.waiting > 0 && check_batch_wide(parts, it).is_ok();
        let batches = Vec::from_iter(parts.tasks.batches().filter(is_open));
        // A start in this round may be what such a job waits for.
        let awaits_a_start = |it: &Batch| {
            let mut dependencies = it.spec().links.dependencies.on.iter();
            it.counts.waiting > 0 && dependencies.any(|it| it.condition == Condition::Started)
        };
        let mut round = Self {
            open: BTreeSet::new(),
            cursors: BTreeMap::new(),
            drawn: BTreeSet::new(),
            batches: batches.iter().map(|batch| batch.id()).collect(),
            blocked: BTreeSet::new(),
            passed_over: BTreeSet::new(),
            waits_for_time: parts.tasks.batches().any(awaits_a_start),
        };
        for batch in batches {
            for needs in batch.classes.shapes().keys() {
                let first = round.draw(batch, *needs, |_| true);
                round.open.extend(first);
            }
        }
        round
    }

    /// The most urgent class of this shape that the round has yet to see. Beyond the first few, it is
    /// drawn only if `is_of_use`, given the least memory that any of them wants.
    fn draw(
        &mut self,
        batch: &Batch,
        needs: Needs,
        is_of_use: impl Fn(u32) -> bool,
    ) -> Option<(Urgency, ClassId)> {
        let (shape, key) = (batch.classes.shapes().get(&needs)?, (batch.id(), needs));
        let class = |head: &Head| batch.class_at(head.3);
        // Most batches have one class, and a round may have thousands of them.
        if batch.classes.all().len() == 1 {
            let only = class(shape.heads.first()?)?;
            return Some((Urgency::of_first(only)?, only.id));
        }
        let (last, count) = self
            .cursors
            .get(&key)
            .map_or((Bound::Unbounded, 0), |it| (Bound::Excluded(it.0), it.1));
        if count >= ENOUGH_OF_A_SHAPE && !is_of_use(shape.least_memory()) {
            return None;
        }
        let mut later =
            shape.heads.range((last, Bound::Unbounded)).filter_map(|it| Some((*it, class(it)?)));
        let (head, next) = later.find(|(_, it)| self.drawn.insert(it.id))?;
        self.cursors.insert(key, (head, count + 1));
        Some((Urgency::of_first(next)?, next.id))
    }

    /// The same, for the shape of a class that the round has got to.
    fn draw_after(
        &mut self,
        class: Class,
        is_of_use: impl Fn(u32) -> bool,
    ) -> Option<(Urgency, ClassId)> {
        let needs = class.options.resources.needs.without_memory();
        (class.batch.classes.all().len() > 1).then(|| self.draw(class.batch, needs, is_of_use))?
    }

    pub fn batches(&self) -> &[BatchId] {
        &self.batches
    }

    /// The most urgent task that has its seats, if reservations are left aside.
    pub fn next(&mut self, parts: &Parts) -> Option<Start> {
        let (search, mut free_memory) = (Search::new(parts), BTreeMap::new());
        while let Some((_, id)) = self.open.pop_first() {
            let Some(class) = parts.tasks.class(id).filter(|it| it.batch.remaining_starts() > 0)
            else {
                continue;
            };
            // Most often every seat is taken, which one look shows for a thousand classes.
            let needs = class.options.resources.needs;
            let free = free_memory
                .entry(needs.without_memory())
                .or_insert_with(|| search.most_free_memory(class));
            let next = self.draw_after(class, |least| *free >= Some(least));
            self.open.extend(next);
            let Some(first) = Urgency::of_first(class) else { continue };
            let anywhere = Scope { ignores_fallback: true, ..Scope::default() };
            if *free < Some(needs.wanted_memory())
                || search.all(class, Task::fresh(), anywhere).is_none()
            {
                self.blocked.insert((first, id));
                continue;
            }
            let Some(start) = self.first_start(&search, class) else { continue };
            self.open.insert((start.urgency, id));
            if self.open.first().is_some_and(|(_, first)| *first == id) {
                return Some(start);
            }
        }
        None
    }

    fn first_start(&mut self, search: &Search, class: Class) -> Option<Start> {
        let ready = class.ready().take(MOST_PASSED_OVER);
        let mut ready =
            ready.filter(|(_, number, _)| !self.passed_over.contains(&class.batch.id_of(*number)));
        ready.find_map(|(rank, number, _)| {
            let seats = can_start(search, class, number, Place::FreeSeats(&[]));
            self.waits_for_time |= matches!(seats, Err(Wait::Isolated | Wait::FittingNode));
            Some(Start {
                urgency: Urgency::of(class, rank, number),
                class: class.id,
                seats: seats.ok()?,
            })
        })
    }

    /// The reservations that `start` must leave alone. Of the more urgent classes that need the
    /// same or are of one batch, only the first reserves.
    pub fn ahead_of(&self, start: &Start, parts: &Parts) -> ReservedAhead {
        let (mut ahead, mut kinds) = (ReservedAhead::default(), BTreeSet::new());
        for (first, id) in self.blocked.iter().take_while(|(first, _)| *first < start.urgency) {
            if ahead.batches.contains(&id.batch) {
                continue;
            }
            let Some((class, task)) = parts.tasks.class(*id).zip(parts.tasks.task(first.task))
            else {
                continue;
            };
            let options = class.options;
            if class.batch.remaining_starts() == 0
                || !kinds.insert((options.resources.needs, options.execution.gang, &options.home))
            {
                continue;
            }
            match claim(&Search::new(parts), class, task) {
                ReservationChoice::None => continue,
                ReservationChoice::AsBefore => {}
                ReservationChoice::New(seats) => {
                    ahead.new.push((id.batch, options.resources.needs, seats))
                }
            }
            ahead.batches.push(id.batch);
        }
        ahead
    }

    /// The same start, in seats that the reservations of the batches `ahead` leave free. If there
    /// are none, the round goes on without it.
    pub fn beside(&mut self, start: Start, ahead: &[BatchId], parts: &Parts) -> Option<Start> {
        if ahead.is_empty() {
            return Some(start);
        }
        let reserved: Vec<_> =
            ahead.iter().filter_map(|it| parts.seating.reservation(*it)).collect();
        let (class, number) = (parts.tasks.class(start.class)?, start.task().number);
        let search = Search::new(parts);
        let seats = can_start(&search, class, number, Place::FreeSeats(&reserved));
        let beside = Scope { reserved: &reserved, ..Scope::default() };
        match seats {
            Ok(_) => {}
            Err(Wait::Elsewhere) => _ = self.passed_over.insert(start.task()),
            // Its own past keeps it from seats that others of its class can have.
            Err(_) if search.all(class, Task::fresh(), beside).is_some() => {
                self.passed_over.insert(start.task());
            }
            Err(_) => self.blocked.extend(self.open.take(&(start.urgency, start.class))),
        }
        Some(Start { seats: seats.ok()?, ..start })
    }

    /// Whether some task waits for nothing but time to pass.
    pub fn waits_for_time(&self) -> bool {
        self.waits_for_time
    }

    /// Once nothing more can start: the classes that wait for seats, the most urgent first.
    pub fn blocked<'a>(&self, parts: &'a Parts) -> impl Iterator<Item = Class<'a>> + Clone {
        self.blocked.iter().filter_map(|(_, id)| parts.tasks.class(*id))
    }

    /// The batch's next task for that worker, if it may be sent ahead.
    pub fn next_spare(
        &mut self,
        parts: &Parts,
        batch: BatchId,
        worker: WorkerId,
    ) -> Option<TaskId> {
        let search = Search::new(parts);
        loop {
            let own = self.blocked.iter().filter(|(_, id)| id.batch == batch);
            let mut own = own.filter_map(|(known, id)| Some((*known, parts.tasks.class(*id)?)));
            let (known, class) = own.find(|(_, class)| search.suits(*class, worker))?;
            let first = Urgency::of_first(class);
            if first == Some(known) {
                let start = can_start(&search, class, known.task.number, Place::SpareOn(worker));
                return (spares_for_a_seat(class) > 0 && start.is_ok()).then_some(known.task);
            }
            self.blocked.remove(&(known, class.id));
            self.blocked.extend(first.map(|first| (first, class.id)));
            let next = self.draw_after(class, |_| true);
            self.blocked.extend(next);
        }
    }
}

/// The reservations for other tasks that are more urgent than this one.
pub fn reserved_ahead_of<'a>(parts: &'a Parts, class: Class, number: u32) -> Vec<&'a Reservation> {
    let rank = class.batch.task(number).and_then(|task| class.batch.rank_of(task));
    let own = rank.map(|rank| Urgency::of(class, rank, number));
    let is_ahead = |(id, reservation): &(BatchId, &Reservation)| {
        let classes = parts.tasks.batch(*id).into_iter().flat_map(Batch::classes);
        let holders = classes
            .filter(|it| it.options.resources.needs == reservation.needs && it.id != class.id);
        holders.filter_map(Urgency::of_first).any(|first| Some(first) < own)
    };
    parts.seating.reservations().filter(is_ahead).map(|(_, reservation)| reservation).collect()
}

/// The place in line of an evicted task that has saved. Near the end of a long batch it lets the
/// fresh tasks go first. The last to start are then the shortest, and the seats finish together. To
/// do so earlier would only pile up checkpoints.
pub fn turn_after_a_save(class: Class) -> Turn {
    let (running, done) = (class.counts.running, class.counts.done);
    let is_near_the_end = done >= running && class.line.fresh() <= running * LAST_WAVES;
    if is_near_the_end { Turn::Back(class.batch.record.submitted) } else { Turn::First }
}
