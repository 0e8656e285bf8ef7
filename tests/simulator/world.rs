//! The clock, the agenda, and the faults.

use crate::coordinator::{self, Coordinator};
use crate::disk::Disk;
use crate::plan::{Fault, Plan};
use crate::promises::Ledger;
use crate::site::{self, Owners};
use crate::slurm::{self, Slurm};
use crate::user::{self, User};
use crate::workers::{self, Worker};
use fastrand::Rng;
use scavenge_common::ids::WorkerId;
use scavenge_common::spec::Options;
use scavenge_common::time::{Timestamp, seconds};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub const START: Timestamp = Timestamp(1_000_000_000);
const CHAOS: Duration = seconds(70);
/// Once the faults have stopped, everything must be over within this.
const RECOVERY: Duration = seconds(3000);

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "most happenings are steps of workers")]
pub enum Happening {
    Fault,
    User(user::Step),
    Slurm(slurm::Step),
    Site(site::Step),
    Restart,
    /// For the coordinator with this number, if it still lives.
    Coordinator(u32, coordinator::Step),
    Worker(WorkerId, workers::Step),
}

pub struct World {
    pub random: Rng,
    pub now: Timestamp,
    pub plan: Plan,
    agenda: BTreeMap<(Timestamp, u64), Happening>,
    scheduled: u64,
    pub disk: Disk,
    pub coordinator: Option<Coordinator>,
    pub coordinators_started: u32,
    pub workers: BTreeMap<WorkerId, Worker>,
    pub slurm: Slurm,
    pub owners: Owners,
    pub user: User,
    pub ledger: Ledger,
    traces: bool,
    /// Everything must be over by then.
    end: Timestamp,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    /// How often each notable thing happened.
    pub seen: BTreeMap<&'static str, u64>,
    /// Of the time and order of every step.
    pub digest: u64,
    pub last_result: Duration,
    /// All that pilots have held.
    pub gpu_time: Duration,
    pub fallback_gpu_time: Duration,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = Plan::draw(&mut random);
        let user = User::draw(&mut random, &plan);
        Self { traces, ..Self::of(random, plan, user) }
    }

    /// Of tasks that each take `work` milliseconds.
    pub fn with_one_batch(seed: u64, plan: Plan, options: Options, tasks: u32, work: u64) -> Self {
        let plain = |name: &str| user::Batch::plain(name, options.clone(), tasks, work);
        let user = User::new(vec![plain("a")], plain(user::CHILDREN), &plan);
        let end = START + RECOVERY + Duration::from_millis(work) * tasks;
        Self { end, ..Self::of(Rng::with_seed(seed), plan, user) }
    }

    fn of(random: Rng, plan: Plan, user: User) -> Self {
        // A bad GPU is rested after each failure of a gang that cannot do without it.
        let is_slow = plan.has_bad_device
            && user.batches.iter().chain([&user.children]).any(|batch| !batch.can_avoid_a_gpu());
        Self {
            user,
            end: START + CHAOS + RECOVERY * if is_slow { 5 } else { 1 },
            random,
            now: START,
            plan,
            agenda: BTreeMap::new(),
            scheduled: 0,
            disk: Disk::default(),
            coordinator: None,
            coordinators_started: 0,
            workers: BTreeMap::new(),
            slurm: Slurm::default(),
            owners: Owners::default(),
            ledger: Ledger::default(),
            traces: false,
            outcome: Outcome::default(),
        }
    }

    pub fn run(mut self) -> Outcome {
        self.trace(&self.plan);
        self.soon(0..1, Happening::Restart);
        self.soon(0..100, Happening::User(user::Step::Speak));
        self.soon(0..100, Happening::User(user::Step::Look));
        self.soon(1000..5000, Happening::Fault);
        self.open_site();
        while !self.is_over() {
            let ((time, order), happening) =
                self.agenda.pop_first().expect("the world stood still");
            assert!(time < self.end, "the work never ended: {}", self.explain());
            self.now = time;
            self.outcome.digest = self.outcome.digest.wrapping_mul(31) ^ time.0 ^ order;
            match happening {
                Happening::Fault => self.inject_fault(),
                Happening::User(step) => self.step_user(step),
                Happening::Slurm(step) => self.step_slurm(step),
                Happening::Site(step) => self.step_site(step),
                Happening::Restart => self.start_coordinator(None),
                Happening::Coordinator(life, step) => self.step_coordinator(life, step),
                Happening::Worker(id, step) => self.step_worker(id, step),
            }
        }
        self.check_the_end();
        self.outcome
    }

    fn is_over(&self) -> bool {
        !self.is_stormy()
            && self.user.has_finished()
            && self.workers.is_empty()
            && self.slurm.is_empty()
            && self.coordinator.as_ref().is_some_and(|it| {
                let batches = &self.user.batches;
                it.is_at_rest(batches.iter().filter_map(|it| user::stranded(batches, it)).count())
            })
    }

    pub fn is_stormy(&self) -> bool {
        self.now < START + CHAOS
    }

    /// True once in `times` while the faults last, if this kind `is_on`.
    pub fn chance(&mut self, is_on: bool, times: u32) -> bool {
        is_on && self.is_stormy() && self.random.u32(..times) == 0
    }

    pub fn at(&mut self, time: Timestamp, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((time.max(self.now), self.scheduled), happening);
    }

    pub fn after(&mut self, milliseconds: Range<u64>) -> Timestamp {
        Timestamp(self.now.0 + self.random.u64(milliseconds))
    }

    pub fn soon(&mut self, milliseconds: Range<u64>, happening: Happening) {
        let time = self.after(milliseconds);
        self.at(time, happening);
    }

    /// When each copy of a message arrives. `in_order` is when the one before it on its connection
    /// does.
    pub fn deliveries(&mut self, in_order: Timestamp) -> Vec<Timestamp> {
        let mut times = vec![self.after(1..20).max(in_order)];
        if self.chance(self.plan.loses_messages, 12) {
            // Lost, or so late that it is overtaken.
            times = if self.random.bool() { vec![] } else { vec![self.after(100..30_000)] };
        }
        if self.chance(self.plan.repeats_messages, 12) {
            times.push(self.after(20..15_000));
        }
        times
    }

    fn inject_fault(&mut self) {
        if !self.is_stormy() {
            return;
        }
        self.soon(200..7000, Happening::Fault);
        let Some(&fault) = self.random.choice(&self.plan.faults) else { return };
        self.trace(&fault);
        let worker = self.random.choice(self.workers.keys()).copied();
        // Shorter than a lease as often as longer.
        let end = self.after(100..2 * self.plan.lease.as_millis() as u64);
        match (fault, worker.and_then(|id| self.workers.get_mut(&id))) {
            (Fault::CrashCoordinator, _) => self.crash_coordinator(),
            (Fault::FreezeCoordinator, _) => {
                self.coordinator.iter_mut().for_each(|it| it.frozen_until = end)
            }
            (Fault::PreemptWithGrace, _) => self.preempt(None, 2000..8000),
            (Fault::PreemptAtOnce, _) => self.preempt(None, 0..1),
            (Fault::KillWorker, _) => worker.into_iter().for_each(|id| self.kill_worker(id)),
            (Fault::KillEverything, _) => self.kill_everything(),
            (Fault::FreezeWorker, Some(worker)) => {
                worker.frozen_until = end.max(worker.frozen_until)
            }
            (Fault::Partition, Some(worker)) => worker.cut_off_until = end,
            (Fault::FillDisk, _) => self.disk.full_until = end,
            (Fault::FreezeWorker | Fault::Partition, None) => {}
            (other, _) => self.meddle(other),
        }
        if matches!(
            fault,
            Fault::KillWorker | Fault::KillEverything | Fault::FreezeWorker | Fault::Partition
        ) {
            self.ledger.unexplained_losses += 1;
        }
    }

    pub fn note(&mut self, what: &'static str) {
        self.trace(&what);
        *self.outcome.seen.entry(what).or_default() += 1;
    }

    pub fn trace(&self, what: &dyn std::fmt::Debug) {
        if self.traces {
            println!("{:>9.3} {what:?}", self.now.since(START).as_secs_f64());
        }
    }
}
