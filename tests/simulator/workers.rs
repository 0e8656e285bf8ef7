//! The workers' shells, their links, and the processes that they run.

use crate::coordinator::Step as ToCoordinator;
use crate::world::{Happening, World};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{AttemptId, JobId, Name, WorkerId};
use scavenge_common::inbox::Letter;
use scavenge_common::protocol::worker::{Findings, FromWorker, ToWorker, WorkerInfo};
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Verdict;
use scavenge_coordinator::machine::Event as CoordinatorEvent;
use scavenge_worker::machine::{self, Config, Effect, Event, Job, Machine, Status};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How often a checkpointing task saves, in milliseconds of work.
const SAVE_INTERVAL: u64 = 1000;

pub struct Worker {
    machine: Machine,
    node: String,
    pub processes: BTreeMap<AttemptId, Process>,
    /// The coordinator that it is connected to.
    link: Option<u32>,
    /// When the last message arrives, each way.
    arrivals: [Timestamp; 2],
    timer: Timestamp,
    is_signalled: bool,
    pub frozen_until: Timestamp,
    pub cut_off_until: Timestamp,
}

pub struct Process {
    pub job: Arc<Job>,
    step: machine::Step,
    started: Timestamp,
    /// The work that it found in its checkpoint.
    inherited: u64,
    /// When and how it ends, unless a signal changes that.
    ending: (Timestamp, Ending),
}

#[derive(Clone, Debug, PartialEq)]
enum Ending {
    Finishes,
    /// Saves if it can, and exits 0 with its work half done.
    Yields,
    Dies(Status),
}

#[derive(Debug)]
pub enum Step {
    Apply(Event),
    Timer,
    Connect,
    Receive(u32, ToWorker),
    Closed(u32),
    ProcessEnds(AttemptId),
}

impl World {
    pub fn start_worker(&mut self, job: JobId, node: String, fleet: Name, spec: &FleetSpec) {
        let (capacity, lifetime) = (spec.shape.capacity, spec.shape.lifetime);
        let devices = vec!["0".into(), "1".into()];
        let (fleet, pilot) = (Some(fleet), Some(job));
        let info = WorkerInfo {
            node: node.clone(),
            devices,
            capacity,
            lifetime,
            fleet,
            pilot,
            local: false,
            process: None,
        };
        let ends = lifetime.map(|lifetime| self.now + lifetime);
        let config = Config {
            info,
            ends,
            idle_exit: Some(spec.idle_exit),
            heals: spec.heals,
            lease: self.plan.lease,
        };
        let (id, now) = (crate::slurm::worker_of(job), self.now);
        let worker = Worker {
            machine: Machine::new(config, now),
            node,
            processes: BTreeMap::new(),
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
            Step::ProcessEnds(attempt) => self.end_process(id, attempt),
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
            Effect::Reconnect | Effect::Log(_) => {}
            Effect::Prepare(key, _) => {
                self.soon(1..2000, later(Event::Prepared(key, Ok(Arc::default()))))
            }
            Effect::Start(job, step, _) => self.start_process(id, job, step),
            Effect::Signal(attempt, _) => self.hasten(id, attempt, 1..800, Ending::Yields),
            Effect::Kill(attempt) => {
                self.hasten(id, attempt, 1..1500, Ending::Dies(Status::Signal(9)))
            }
            Effect::Collect(job, verdict) => {
                let findings = self.collect(&job, &verdict);
                self.soon(
                    1..200,
                    later(Event::Collected(job.assignment.attempt, verdict, findings)),
                );
            }
            Effect::Post(report) => {
                let (attempt, is_safe) = (report.attempt, self.disk.full_until <= self.now);
                if is_safe {
                    self.post(id, FromWorker::Report(Box::new(report)));
                }
                self.soon(1..50, later(Event::Posted { attempt, is_safe }));
            }
            Effect::HostCoordinator => self.start_coordinator(Some(id)),
            Effect::Exit { goodbye } => {
                if goodbye && self.workers[&id].link.is_some() {
                    self.send_to_coordinator(id, FromWorker::Goodbye);
                } else if goodbye {
                    self.post(id, FromWorker::Goodbye);
                }
                assert!(self.workers[&id].processes.is_empty(), "{id:?} left a process behind");
                self.kill_worker(id);
            }
        }
    }

    fn post(&mut self, from: WorkerId, message: FromWorker) {
        self.note("letter");
        let name = self.random.u64(..).to_string();
        self.disk.inbox.insert(name.clone(), Letter { name, from, message });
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
        worker.processes.values().for_each(|process| self.save(process, false));
        self.slurm.worker_exited(id);
        if worker.cut_off_until <= self.now {
            self.for_coordinator(20..50, ToCoordinator::Apply(CoordinatorEvent::LinkLost(id)));
        }
        if self.coordinator.as_ref().is_some_and(|coordinator| coordinator.host == Some(id)) {
            self.for_coordinator(0..2000, ToCoordinator::Exit);
        }
    }

    fn start_process(&mut self, id: WorkerId, job: Arc<Job>, step: machine::Step) {
        let (attempt, folders) = (job.assignment.attempt, job.assignment.folders);
        if self.disk.make_folders(attempt.task, folders, job.spec.limits.resumes()) {
            self.note("folders copied");
        }
        let folder = self.disk.work[&(attempt.task, folders.current)].clone();
        self.check_start(id, &job, step, &folder);
        let (batch, round) = (self.batch_of(attempt.task), job.assignment.round);
        let is_on_bad_device =
            self.workers[&id].node == "n1" && job.assignment.seat.devices.contains(0);
        let (lasts, ending) = if step == machine::Step::Until {
            (20, Ending::Dies(Status::Code(i32::from(round < batch.rounds()))))
        } else if batch.broken == Some(attempt.task.number)
            || (self.plan.has_bad_device && is_on_bad_device)
        {
            (20, Ending::Dies(Status::Code(1)))
        } else {
            (batch.work.saturating_sub(folder.saved).max(1), Ending::Finishes)
        };
        let ending = (Timestamp(self.now.0 + lasts), ending);
        self.at(ending.0, Happening::Worker(id, Step::ProcessEnds(attempt)));
        let process = Process { job, step, started: self.now, inherited: folder.saved, ending };
        self.workers.entry(id).and_modify(|worker| drop(worker.processes.insert(attempt, process)));
    }

    fn hasten(
        &mut self,
        id: WorkerId,
        attempt: AttemptId,
        delay: std::ops::Range<u64>,
        ending: Ending,
    ) {
        let time = self.after(delay);
        let process =
            self.workers.get_mut(&id).and_then(|worker| worker.processes.get_mut(&attempt));
        if let Some(process) = process.filter(|process| time < process.ending.0) {
            process.ending = (time, ending);
            self.at(time, Happening::Worker(id, Step::ProcessEnds(attempt)));
        }
    }

    fn end_process(&mut self, id: WorkerId, attempt: AttemptId) {
        let Some(processes) = self.workers.get_mut(&id).map(|worker| &mut worker.processes) else {
            return;
        };
        let is_due = processes.get(&attempt).is_some_and(|process| process.ending.0 <= self.now);
        let Some(process) = is_due.then(|| processes.remove(&attempt)).flatten() else { return };
        let status = match process.ending.1.clone() {
            Ending::Finishes if self.disk.full_until > self.now => {
                self.note("disk full");
                Status::DiskFull
            }
            Ending::Finishes => {
                self.save(&process, true);
                self.finish(&process.job);
                Status::Code(0)
            }
            Ending::Yields => {
                self.save(&process, true);
                Status::Code(0)
            }
            Ending::Dies(status) => {
                self.save(&process, false);
                status
            }
        };
        self.at(
            self.now,
            Happening::Worker(id, Step::Apply(Event::Exited(attempt, status.into()))),
        );
    }

    /// Leaves all of its work in its checkpoint, or else that up to its last periodic save.
    fn save(&mut self, process: &Process, all: bool) {
        let Job { assignment, spec } = &*process.job;
        let worked = process.inherited + self.now.0 - process.started.0;
        let saved =
            if all { worked } else { process.inherited.max(worked - worked % SAVE_INTERVAL) };
        let folder = self.disk.work.get_mut(&(assignment.attempt.task, assignment.folders.current));
        if let Some(folder) = folder
            .filter(|_| spec.limits.checkpoint.is_some() && process.step == machine::Step::Command)
        {
            folder.saved = saved;
            self.ledger.note_save(assignment, saved);
        }
    }

    fn finish(&mut self, Job { assignment, .. }: &Job) {
        let task = assignment.attempt.task;
        self.check_finish(assignment);
        if let Some(folder) = self.disk.work.get_mut(&(task, assignment.folders.current)) {
            folder.rounds |= 1 << assignment.round.min(31);
            folder.finished_by = Some(assignment.attempt);
        }
    }

    fn collect(&mut self, Job { assignment, spec }: &Job, verdict: &Verdict) -> Findings {
        let key = (assignment.attempt.task, assignment.folders.current);
        let is_done = *verdict == Verdict::Done;
        self.check_verdict(assignment, verdict);
        if (is_done && self.batch_of(key.0).is_silent) || (!is_done && !spec.limits.resumes()) {
            self.disk.work.remove(&key);
        }
        let folder = self.disk.work.get(&key);
        Findings {
            has_output: is_done && folder.is_some(),
            has_saved: !is_done && folder.is_some(),
            result: None,
            checkpoint: folder.filter(|_| !is_done).map(|it| it.saved << 32 | u64::from(it.rounds)),
        }
    }
}
