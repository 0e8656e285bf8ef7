//! The workers' shells and their links.

use crate::coordinator::Step as ToCoordinator;
use crate::processes::{Ending, Process};
use crate::site::FALLBACK_NODES;
use crate::world::{Happening, World};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{AttemptId, JobId, Name, WorkerId};
use scavenge_common::inbox::{Letter, Message};
use scavenge_common::protocol::worker::{FromWorker, ToWorker, WorkerInfo};
use scavenge_common::time::Timestamp;
use scavenge_coordinator::machine::Event as CoordinatorEvent;
use scavenge_worker::machine::{Config, Effect, Event, Machine, Prepared, Status, WarmId, Work};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Worker {
    machine: Machine,
    pub node: String,
    pub born: Timestamp,
    pub memory: u32,
    pub processes: BTreeMap<AttemptId, Process>,
    /// Its warm processes, each with the work that it was started for.
    pub warm: BTreeMap<WarmId, Arc<Work>>,
    /// The coordinator that it is connected to.
    link: Option<u32>,
    /// When the last message arrives, each way.
    arrivals: [Timestamp; 2],
    timer: Timestamp,
    is_signalled: bool,
    pub frozen_until: Timestamp,
    pub cut_off_until: Timestamp,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "most steps are events")]
pub enum Step {
    Apply(Event),
    Timer,
    Connect,
    Receive(u32, ToWorker),
    Closed(u32),
    ProcessEnds(AttemptId),
    WarmEnds(WarmId),
    SaveEnds { attempt: AttemptId, worked: u64, is_last: bool },
}

impl World {
    pub fn start_worker(&mut self, job: JobId, node: String, fleet: Name, spec: &FleetSpec) {
        let (capacity, lifetime) = (spec.shape.capacity, spec.shape.lifetime);
        let devices = vec!["0".into(), "1".into()];
        let (fleet, pilot) = (Some(fleet), Some(job));
        let info = WorkerInfo {
            restarts: 0,
            node: node.clone(),
            devices,
            capacity,
            lifetime,
            fleet,
            pilot,
            local: false,
            process: None,
            successor: None,
            card_memory: Vec::new(),
            image_kind: Some(if self.plan.site.is_some() { 0 } else { job.0 % 2 }),
        };
        let ends = lifetime.map(|lifetime| self.now + lifetime);
        let config = Config {
            info,
            ends,
            idle_exit: Some(spec.idle_exit),
            heals: spec.heals,
            cache_bytes: 0,
            lease: self.plan.lease,
        };
        let (id, now) = (crate::slurm::worker_of(job), self.now);
        let worker = Worker {
            machine: Machine::new(config, now),
            node,
            processes: BTreeMap::new(),
            warm: BTreeMap::new(),
            born: now,
            memory: capacity.memory.unwrap(),
            link: None,
            arrivals: [now; 2],
            timer: now,
            is_signalled: false,
            frozen_until: now,
            cut_off_until: now,
        };
        self.workers.insert(id, worker);
        self.at(now, Happening::Worker(id, Step::Timer));
        self.soon(10..1000, Happening::Worker(id, Step::Connect));
    }

    pub fn step_worker(&mut self, id: WorkerId, step: Step) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let life =
            self.coordinator.as_ref().filter(|it| it.frozen_until <= self.now).map(|it| it.life);
        match step {
            // Its tasks run on while it is frozen.
            Step::SaveEnds { attempt, worked, is_last } => {
                self.end_save(id, attempt, worked, is_last)
            }
            Step::ProcessEnds(attempt) => self.end_process(id, attempt),
            Step::WarmEnds(warm) => {
                worker.warm.remove(&warm);
                self.at(self.now, Happening::Worker(id, Step::Apply(Event::Retired(warm))));
            }
            Step::Timer if worker.timer > self.now => {}
            _ if worker.frozen_until > self.now => {
                // As in the real shell, a signal that came meanwhile is heard before all else.
                worker.is_signalled |= matches!(step, Step::Apply(Event::Terminate));
                let wakes = worker.frozen_until;
                self.at(wakes, Happening::Worker(id, step));
            }
            _ if worker.is_signalled => {
                worker.is_signalled = false;
                self.apply_to_worker(id, Event::Terminate);
                self.step_worker(id, step);
            }
            Step::Timer => self.apply_to_worker(id, Event::Timer),
            Step::Apply(event) => self.apply_to_worker(id, event),
            Step::Connect if life.is_none() || worker.cut_off_until > self.now => {
                self.soon(100..500, Happening::Worker(id, Step::Connect));
            }
            Step::Connect => {
                worker.link = life;
                self.apply_to_worker(id, Event::Linked);
            }
            Step::Receive(from, message) if worker.link == Some(from) => {
                self.apply_to_worker(id, Event::Message(message));
            }
            Step::Closed(from) if worker.link == Some(from) => self.drop_link(id),
            Step::Receive(..) | Step::Closed(_) => {}
        }
    }

    fn drop_link(&mut self, id: WorkerId) {
        self.workers.entry(id).and_modify(|worker| worker.link = None);
        self.soon(0..1, Happening::Worker(id, Step::Apply(Event::Unlinked)));
        self.soon(10..200, Happening::Worker(id, Step::Connect));
    }

    fn apply_to_worker(&mut self, id: WorkerId, event: Event) {
        if !matches!(event, Event::Timer) {
            self.trace(&(id, "hears", &event));
        }
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let effects = worker.machine.apply(event, self.now);
        let deadline = worker.machine.next_deadline();
        assert!(deadline > self.now || !effects.is_empty(), "{id:?} spins");
        if deadline != worker.timer || deadline <= self.now {
            worker.timer = deadline;
            self.at(deadline, Happening::Worker(id, Step::Timer));
        }
        for effect in effects {
            self.trace(&(id, "does", &effect));
            self.perform_for_worker(id, effect);
        }
    }

    fn perform_for_worker(&mut self, id: WorkerId, effect: Effect) {
        let later = |event| Happening::Worker(id, Step::Apply(event));
        match effect {
            Effect::Send(message) => self.send_to_coordinator(id, message),
            Effect::Reconnect if self.workers[&id].link.is_some() => self.drop_link(id),
            Effect::Reconnect | Effect::Log(_) | Effect::Release(_) | Effect::Admit(_) => {}
            Effect::Prepare(key, ..) => {
                let provision = Prepared::Setup(Default::default(), Default::default());
                self.soon(1..2000, later(Event::Prepared(key, Ok(Arc::new(provision)))))
            }
            Effect::Start(launch) => self.start_process(id, launch),
            Effect::Retire(warm) => {
                let mut processes = self.workers[&id].processes.values();
                assert!(processes.all(|it| it.warm != Some(warm)), "a busy process was retired");
                self.soon(1..3000, Happening::Worker(id, Step::WarmEnds(warm)));
            }
            // As in the job array that it is compared with, a task saves only at intervals.
            Effect::Warn(attempt, _) if self.plan.site.is_some() => {
                self.hasten(id, attempt, 0..1, Ending::Dies(Status::Signal(15)))
            }
            Effect::Warn(attempt, _) | Effect::Signal(attempt, ..) => {
                self.hasten(id, attempt, 1..800, Ending::Yields)
            }
            Effect::Save { attempt, is_last } => self.begin_save(id, attempt, is_last),
            Effect::Kill(attempt) if self.will_not_die(attempt) => self.linger(id, attempt),
            Effect::Kill(attempt) => {
                self.hasten(id, attempt, 1..1500, Ending::Dies(Status::Signal(9)))
            }
            Effect::Collect(work, verdict, details) => {
                let mut summary = self.collect(&work, &verdict);
                summary.shortage = details.shortage.filter(|_| verdict.word() == "failed");
                self.soon(
                    1..200,
                    later(Event::Collected(work.assignment.attempt, verdict, summary)),
                );
            }
            Effect::Post(report) => {
                let (attempt, is_safe) = (report.attempt, self.disk.full_until <= self.now);
                if is_safe {
                    self.post(id, Message::Report(report));
                }
                self.soon(1..50, later(Event::Posted { attempt, is_safe }));
            }
            Effect::HostCoordinator => self.start_coordinator(Some(id)),
            Effect::Exit { goodbye } => {
                if goodbye && self.workers[&id].link.is_some() {
                    self.send_to_coordinator(id, FromWorker::Goodbye);
                } else if goodbye {
                    self.post(id, Message::Goodbye);
                }
                let Worker { processes, warm, .. } = &self.workers[&id];
                // A retired seat keeps its warm process, also if it is the check beside it that lingers.
                let is_stuck = |warm: &Arc<Work>| {
                    processes.values().any(|it| it.work.assignment.seat == warm.assignment.seat)
                };
                assert!(
                    processes.values().all(|it| it.has_stuck_processes)
                        && warm.values().all(is_stuck),
                    "{id:?} left a process behind"
                );
                self.kill_worker(id);
            }
        }
    }

    pub fn post(&mut self, from: WorkerId, message: Message) -> String {
        self.note("letter");
        let name = self.random.u64(..).to_string();
        self.disk.inbox.insert(name.clone(), Letter { name: name.clone(), from, message });
        name
    }

    /// When the copies of a message between a worker and the coordinator `life` arrive.
    fn carry(&mut self, id: WorkerId, life: u32, way: usize) -> Vec<Timestamp> {
        let is_open = |it: &&Worker| it.link == Some(life) && it.cut_off_until <= self.now;
        let Some(last) = self.workers.get(&id).filter(is_open).map(|it| it.arrivals[way]) else {
            return vec![];
        };
        let times = self.deliveries(last);
        let in_order =
            times.first().copied().filter(|time| time.0 < self.now.0 + 20).unwrap_or(last);
        self.workers.entry(id).and_modify(|worker| worker.arrivals[way] = in_order);
        times
    }

    fn send_to_coordinator(&mut self, id: WorkerId, message: FromWorker) {
        if matches!(&message, FromWorker::Heartbeat(heartbeat) if heartbeat.warned) {
            self.slurm.release(id);
        }
        if let FromWorker::SpareStarted(..) = message {
            self.note("spare seated");
        }
        let Some(life) = self.workers[&id].link else { return };
        for time in self.carry(id, life, 0) {
            let event = CoordinatorEvent::Worker(id, message.clone());
            self.at(time, Happening::Coordinator(life, ToCoordinator::Apply(event)));
        }
    }

    pub fn send_to_worker(&mut self, id: WorkerId, life: u32, message: ToWorker) {
        for time in self.carry(id, life, 1) {
            self.at(time, Happening::Worker(id, Step::Receive(life, message.clone())));
        }
    }

    /// Slurm's SIGTERM, which may reach the tasks a moment before their worker.
    pub fn signal_job(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get(&id) else { return };
        let attempts: Vec<AttemptId> = worker.processes.keys().copied().collect();
        let (ending, lead) = match self.random.u8(..3) {
            _ if self.plan.site.is_some() => (Some(Ending::Dies(Status::Signal(15))), 1..2),
            0 => (Some(Ending::Yields), 1..95),
            1 => (Some(Ending::Dies(Status::Signal(15))), 1..950),
            _ => (None, 0..1),
        };
        for (attempt, ending) in attempts.into_iter().filter_map(|it| Some((it, ending.clone()?))) {
            self.hasten(id, attempt, 0..1, ending);
        }
        self.soon(lead, Happening::Worker(id, Step::Apply(Event::Terminate)));
    }

    pub fn kill_worker(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.remove(&id) else { return };
        worker.processes.values().for_each(|process| self.cut_short(process, false));
        let held = self.now.since(worker.born) * 2;
        self.outcome.gpu_time += held;
        if worker.node.starts_with(FALLBACK_NODES) {
            self.outcome.fallback_gpu_time += held;
        }
        self.slurm.worker_exited(id);
        self.hand_over(&worker.node);
        if worker.cut_off_until <= self.now {
            self.for_coordinator(20..50, ToCoordinator::Apply(CoordinatorEvent::LinkLost(id)));
        }
        if self.coordinator.as_ref().is_some_and(|coordinator| coordinator.host == Some(id)) {
            self.for_coordinator(0..2000, ToCoordinator::Exit);
        }
    }
}
