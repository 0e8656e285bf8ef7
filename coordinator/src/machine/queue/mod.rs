//! The queue: which task runs where, and what its ending means. It never sees Slurm.

pub(super) mod account;
mod after;
pub(super) mod batch;
mod breakdown;
pub mod chores;
mod demand;
mod disk;
mod ending;
pub(super) mod gang;
pub(super) mod health;
mod hearing;
mod leases;
pub(super) mod lineage;
pub(super) mod losses;
mod placement;
mod reservation;
mod search;
mod selection;
mod spares;
mod stalls;
mod steering;
mod submit;
pub mod task;
mod verdicts;
pub(super) mod waiting;
mod worker;

use super::Effect;
use super::fleet::PilotNews;
use super::records::{Key, Record, Write};
use account::Account;
use batch::Batch;
use chores::{Chore, ChoreId};
use disk::Disk;
use health::{Place, Suspicion};
use reservation::Reservation;
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{AttemptId, BatchId, Name, TaskId, WorkerId};
use scavenge_common::problem::Problem;
use scavenge_common::process::ProcessId;
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::time::Timestamp;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;
use task::Task;
pub(super) use worker::Worker;

pub struct Queue {
    pub(super) now: Timestamp,
    pub(super) lease: Duration,
    pub(super) stopped: bool,
    last_batch: BatchId,
    pub(super) batches: BTreeMap<BatchId, Batch>,
    pub(super) workers: BTreeMap<WorkerId, Worker>,
    /// Those that said goodbye lately, so that a late heartbeat does not bring one back.
    departed: VecDeque<WorkerId>,
    inbox: leases::Inbox,
    chores: BTreeMap<ChoreId, Chore>,
    last_chore: ChoreId,
    pub(super) stuck_chore: Option<String>,
    pub(super) suspicions: BTreeMap<Place, Suspicion>,
    disk: Disk,
    account: Account,
    reservations: BTreeMap<BatchId, Reservation>,
    waits: after::Waits,
    /// Each fleet, with the shape and the number of the pilots that it may have.
    pub(super) offers: Vec<(Name, PilotShape, u32)>,
    /// What workers have lately said of how they run tasks.
    pub(super) remarks: Vec<Problem>,
    /// The workers that have had a task seated since tasks were last placed.
    restless: BTreeSet<WorkerId>,
    /// Whether something has changed that could let a task start.
    unplaced: bool,
    effects: Vec<Effect>,
    news: Vec<PilotNews>,
}

impl Queue {
    pub(super) fn new(lease: Duration, stopped: bool, now: Timestamp) -> Self {
        Self {
            now,
            lease,
            stopped,
            last_batch: BatchId(0),
            batches: BTreeMap::new(),
            workers: BTreeMap::new(),
            departed: VecDeque::new(),
            inbox: leases::Inbox::default(),
            chores: BTreeMap::new(),
            last_chore: ChoreId(0),
            stuck_chore: None,
            suspicions: BTreeMap::new(),
            disk: Disk::default(),
            account: Account::default(),
            reservations: BTreeMap::new(),
            waits: BTreeMap::new(),
            offers: Vec::new(),
            remarks: Vec::new(),
            unplaced: false,
            restless: BTreeSet::new(),
            effects: Vec::new(),
            news: Vec::new(),
        }
    }

    pub(super) fn restore(&mut self, record: Record) {
        match record {
            Record::LastBatch(id) => self.last_batch = id,
            Record::Worker(id, info) => _ = self.workers.insert(id, Worker::new(info, self.now)),
            Record::Batch(batch) => _ = self.batches.insert(batch.id, Batch::new(batch)),
            Record::Inputs(first, inputs) => {
                if let Some(batch) = self.batches.get_mut(&first.batch) {
                    batch.add(inputs);
                }
            }
            Record::Task(id, stored) => {
                if let Some(batch) = self.batches.get_mut(&id.batch) {
                    stored.took.into_iter().for_each(|took| batch.learn_duration(took));
                }
                self.change(id, |task| *task = stored);
            }
            Record::Chore(id, chore) => {
                self.last_chore = id;
                self.chores.insert(id, chore);
            }
            Record::Suspicion(place, suspicion) => _ = self.suspicions.insert(place, suspicion),
            Record::Lineage(id, children) => {
                self.batches
                    .entry(id.batch)
                    .and_modify(|batch| batch.lineage.set(id.number, children));
            }
            Record::Account(account) => {
                self.workers.values_mut().for_each(|worker| worker.billed = account.as_of);
                self.account = account;
            }
            Record::Fleet(_) | Record::Result(..) | Record::History(..) => {}
        }
    }

    pub(super) fn start(&mut self, now: Timestamp) {
        self.now = now;
        self.renew_all_leases();
        self.relink();
        let unfinished = self.chores.iter().map(|(id, chore)| Effect::Chore(*id, chore.clone()));
        self.effects.extend(unfinished);
    }

    pub(super) fn advance(&mut self, now: Timestamp) {
        // After a gap in our own ticks, the silence was ours and not the workers'.
        if now.since(self.now) > (self.lease / 4).max(super::TICK * 2) {
            self.now = now;
            self.renew_all_leases();
        }
        self.now = now;
    }

    pub(super) fn tick(&mut self) {
        self.check_leases();
        self.end_backoffs();
        self.expire_quarantines();
        self.probe_disk();
        self.save_account_if_old();
        self.unplaced |= self.reservations.values().any(|it| it.has_lapsed(self.now));
    }

    pub fn task(&self, id: TaskId) -> Option<&Task> {
        self.batches.get(&id.batch)?.task(id.number)
    }

    /// Changes a task and stores it. Every change goes through here, which keeps the counts, the
    /// waiting line and the workers' seats in step with it.
    fn edit(&mut self, id: TaskId, edit: impl FnOnce(&mut Task)) {
        if let Some(task) = self.change(id, edit).cloned() {
            self.put(Record::Task(id, task));
        }
    }

    fn change(&mut self, id: TaskId, edit: impl FnOnce(&mut Task)) -> Option<&Task> {
        let batch = self.batches.get_mut(&id.batch)?;
        let holders = |task: &Task| -> Vec<_> {
            let holders = task.lease().into_iter().flat_map(|lease| lease.holders());
            let attempt = |rank| AttemptId { rank, ..id.attempt(task.attempts) };
            holders
                .map(|(rank, worker, seat)| (worker, attempt(rank), seat, task.is_spare()))
                .collect()
        };
        let before = holders(batch.task(id.number)?);
        let task = batch.change(id.number, edit)?;
        let after = holders(task);
        for (id, attempt, _, _) in before.iter().filter(|holder| !after.contains(holder)) {
            if let Some(worker) = self.workers.get_mut(id) {
                worker.seats.remove(attempt);
                worker.spares.remove(attempt);
                worker.attempts.remove(attempt);
            }
        }
        for (id, attempt, seat, is_spare) in after.iter().filter(|holder| !before.contains(holder))
        {
            if let Some(worker) = self.workers.get_mut(id) {
                worker.seats.extend(seat.map(|seat| (*attempt, seat)));
                worker.spares.extend(is_spare.then_some(*attempt));
                worker.attempts.insert(*attempt);
                self.restless.extend(seat.map(|_| *id));
            }
        }
        self.unplaced = true;
        Some(task)
    }

    fn put(&mut self, record: Record) {
        self.effects.push(Effect::Store(Write::Put(Box::new(record))));
    }

    fn delete(&mut self, key: Key) {
        self.effects.push(Effect::Store(Write::Delete(key)));
    }

    fn send(&mut self, worker: WorkerId, message: ToWorker) {
        self.effects.push(Effect::Send(worker, message));
    }

    fn log(&mut self, line: String) {
        self.effects.push(Effect::Log(line));
    }

    /// `BATCH/NUMBER`
    pub(super) fn label(&self, id: TaskId) -> String {
        let name = self.batches.get(&id.batch).map(|batch| batch.name().as_str());
        format!("{}/{}", name.unwrap_or("?"), id.number)
    }

    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub(super) fn take_news(&mut self) -> Vec<PilotNews> {
        std::mem::take(&mut self.news)
    }

    pub(super) fn is_idle(&self) -> bool {
        // Stopped workers that are out of touch see the pool's marker, and leave by themselves.
        let awaited = |worker: &Worker| !self.stopped || worker.linked;
        // Chores are stored, so one that is stuck need not hold up a stop.
        let has_chores = !(self.chores.is_empty() || (self.stopped && self.stuck_chore.is_some()));
        !has_chores && !self.workers.values().any(awaited)
    }

    /// The processes of workers that are out of touch. Slurm answers for pilots, and also says why
    /// one ended.
    pub fn missing_processes(&self) -> impl Iterator<Item = (WorkerId, &ProcessId)> {
        let missing = self.workers.iter().filter(|(_, it)| !it.linked && it.info.pilot.is_none());
        missing.filter_map(|(id, worker)| Some((*id, worker.info.process.as_ref()?)))
    }
}
