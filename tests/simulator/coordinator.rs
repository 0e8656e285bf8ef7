//! The coordinator's shell: commits, chores and messages, any of which a crash can cut short.

use crate::plan::Fault;
use crate::world::{Happening, World};
use crate::{slurm, user, workers};
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::client::{Answer, Query};
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_coordinator::machine::format::{Chore, ChoreId, Files};
use scavenge_coordinator::machine::format::{RecordKey, Write};
use scavenge_coordinator::machine::{Effect, Event, Lane, Machine, TICK};
use std::collections::{BTreeMap, VecDeque};

pub struct Coordinator {
    pub life: u32,
    pub machine: Machine,
    pub frozen_until: Timestamp,
    /// The worker on whose node it runs.
    pub host: Option<WorkerId>,
    commits: VecDeque<(Vec<Write>, Vec<Effect>)>,
    chores: BTreeMap<Lane, VecDeque<(ChoreId, Chore)>>,
}

#[derive(Debug)]
pub enum Step {
    Apply(Event),
    Commit,
    Chore(Lane),
    ReadInbox,
    Exit,
}

impl Coordinator {
    /// So many tasks are `stranded` behind a failure.
    pub fn is_at_rest(&self, stranded: usize) -> bool {
        let has_ended = || matches!(self.machine.answer(&Query::Status), Ok(Answer::Status(it)) if it.tasks.unfinished() == stranded as u64);
        self.commits.is_empty() && self.machine.is_idle() && has_ended()
    }
}

impl World {
    pub fn start_coordinator(&mut self, host: Option<WorkerId>) {
        if self.coordinator.is_some() {
            return host.into_iter().for_each(|host| self.tell_host(host));
        }
        self.note(if host.is_some() { "healed" } else { "start" });
        self.coordinators_started += 1;
        let mut machine = Machine::new(self.plan.lease, self.disk.is_stopped, self.now);
        let kept = self.disk.store.iter().filter(|(key, _)| !RecordKey::on_demand().contains(key));
        kept.for_each(|(_, record)| machine.restore(record.clone()));
        self.check_restored(&machine);
        let effects = machine.start(self.disk.inbox.values().cloned().collect(), self.now);
        let (life, frozen_until) = (self.coordinators_started, self.now);
        let (commits, chores) = Default::default();
        self.coordinator = Some(Coordinator { life, machine, frozen_until, host, commits, chores });
        self.dispatch(effects);
        self.for_coordinator(0..1, Step::Apply(Event::Tick));
    }

    /// As in a power cut. Nobody types a command afterwards, if Slurm holds a standby.
    pub fn kill_everything(&mut self) {
        assert!(
            self.slurm.has_a_standby() || !self.owes_a_standby(),
            "nothing would restart the pool"
        );
        if self.slurm.has_a_standby() && self.coordinator.take().is_some() {
            self.note("left to the standby");
        }
        self.crash_coordinator();
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            self.kill_worker(id);
        }
    }

    /// Whether pilots are at work, and the coordinator has had some quiet seconds to submit one.
    fn owes_a_standby(&self) -> bool {
        let (plan, is_past) = (&self.plan, |time: Timestamp| time + seconds(5) < self.now);
        let is_settled = |it: &workers::Worker| {
            is_past(it.born.max(it.cut_off_until).max(it.frozen_until)) && !it.processes.is_empty()
        };
        let meddles = plan.starts_over()
            || [Fault::Stop, Fault::Scale, Fault::Cancel].into_iter().any(|it| plan.has(it));
        plan.heals
            && !(plan.slurm_fails || plan.slurm_lies || plan.loses_messages || meddles)
            && self.coordinator.as_ref().is_some_and(|it| is_past(it.frozen_until))
            && !self.workers.is_empty()
            && self.workers.values().all(is_settled)
            && !self.slurm.has_a_pilot_leaving()
    }

    pub fn crash_coordinator(&mut self) {
        let Some(dead) = self.coordinator.take() else { return };
        self.note("crash");
        dead.host.into_iter().for_each(|host| self.tell_host(host));
        // If its host died with it, no connection is closed, and workers notice only the silence.
        if self.random.u8(..4) > 0 {
            for id in self.workers.keys().copied().collect::<Vec<_>>() {
                self.soon(1..30, Happening::Worker(id, workers::Step::Closed(dead.life)));
            }
        }
        let longest = [300, 3000, 40_000][self.random.usize(..3)];
        self.soon(10..longest, Happening::Restart);
    }

    fn tell_host(&mut self, host: WorkerId) {
        let ended = scavenge_worker::machine::Event::HostedCoordinatorEnded;
        self.soon(1..50, Happening::Worker(host, workers::Step::Apply(ended)));
    }

    pub fn for_coordinator(&mut self, milliseconds: std::ops::Range<u64>, step: Step) {
        if let Some(life) = self.coordinator.as_ref().map(|it| it.life) {
            self.soon(milliseconds, Happening::Coordinator(life, step));
        }
    }

    pub fn step_coordinator(&mut self, life: u32, step: Step) {
        let Some(coordinator) = self.coordinator.as_mut().filter(|it| it.life == life) else {
            return;
        };
        if coordinator.frozen_until > self.now {
            let wakes = coordinator.frozen_until;
            return self.at(wakes, Happening::Coordinator(life, step));
        }
        match step {
            Step::Apply(event) => self.apply_to_coordinator(event),
            Step::Exit => self.crash_coordinator(),
            Step::ReadInbox => {
                let letters = self.disk.inbox.values().cloned().collect();
                self.for_coordinator(1..300, Step::Apply(Event::InboxRead(letters)));
            }
            Step::Chore(lane) => {
                let Some((id, chore)) = coordinator.chores.entry(lane).or_default().pop_front()
                else {
                    return;
                };
                let event = if self.do_chore(chore) {
                    Event::ChoreDone(id)
                } else {
                    Event::OutputMissing(id)
                };
                if self.survives() {
                    self.apply_to_coordinator(event);
                }
            }
            Step::Commit => {
                let Some((writes, effects)) = coordinator.commits.pop_front() else { return };
                if self.survives() {
                    writes.into_iter().for_each(|write| self.store(write));
                }
                for effect in effects {
                    if self.survives() {
                        self.perform(effect);
                    }
                }
            }
        }
    }

    fn survives(&mut self) -> bool {
        if self.chance(self.plan.crashes_between_effects, 150) {
            self.crash_coordinator();
        }
        self.coordinator.is_some()
    }

    fn apply_to_coordinator(&mut self, event: Event) {
        match event {
            Event::Tick => {
                // Days pass in seconds only with fewer ticks, which a slow scheduler hides.
                let is_slow = self.plan.site.as_ref().is_some_and(|site| site.cycle >= 30.0);
                let tick = if is_slow { seconds(1) } else { TICK }.as_millis() as u64;
                self.for_coordinator(tick..tick + 1, Step::Apply(Event::Tick));
            }
            _ => self.trace(&("coordinator hears", &event)),
        }
        let now = self.now;
        let effects = self.coordinator.as_mut().map(|it| it.machine.apply(event, now));
        self.dispatch(effects.unwrap_or_default());
    }

    fn dispatch(&mut self, effects: Vec<Effect>) {
        let (mut writes, mut then) = (Vec::new(), Vec::new());
        for effect in effects {
            match effect {
                Effect::Store(write) => writes.push(write),
                Effect::HeartbeatReply(_) | Effect::Log(_) => self.perform(effect),
                _ => then.push(effect),
            }
        }
        if writes.len() + then.len() > 0
            && let Some(coordinator) = &mut self.coordinator
        {
            coordinator.commits.push_back((writes, then));
            self.for_coordinator(1..40, Step::Commit);
        }
    }

    fn store(&mut self, write: Write) {
        self.trace(&write);
        self.check_write(&write);
        self.disk.write(write);
    }

    fn perform(&mut self, effect: Effect) {
        self.trace(&("coordinator does", &effect));
        let Some(coordinator) = self.coordinator.as_mut() else { return };
        let life = coordinator.life;
        match effect {
            Effect::Store(_) => unreachable!("writes are committed"),
            Effect::Log(line) => self.check_log(&line),
            Effect::HeartbeatReply(worker) => {
                let heartbeat_reply = coordinator.machine.heartbeat_reply(worker);
                self.send_to_worker(worker, life, heartbeat_reply);
            }
            Effect::Send(worker, message) => {
                if message == ToWorker::Drain {
                    self.slurm.release(worker);
                }
                self.send_to_worker(worker, life, message);
            }
            Effect::Reply(ticket, reply) => {
                self.soon(1..20, Happening::User(user::Step::Hear(ticket, Box::new(reply))))
            }
            Effect::Chore(lane, id, chore) => {
                coordinator.chores.entry(lane.clone()).or_default().push_back((id, chore));
                self.for_coordinator(1..400, Step::Chore(lane));
            }
            Effect::Purge(batch) => {
                RecordKey::remains_of(batch)
                    .into_iter()
                    .for_each(|it| self.store(Write::Delete(it)));
            }
            Effect::Continue => self.for_coordinator(1..20, Step::Apply(Event::Continue)),
            Effect::ReadInbox => self.for_coordinator(1..100, Step::ReadInbox),
            Effect::RemoveLetter(name) => drop(self.disk.inbox.remove(&name)),
            Effect::ProbeDisk => {
                let full = self.disk.full_until > self.now;
                self.for_coordinator(1..50, Step::Apply(Event::DiskProbed { full }));
            }
            Effect::Call(_, call) => self.step_slurm(slurm::Step::Call(Box::new(call))),
        }
    }

    /// False if there was nothing to publish.
    fn do_chore(&mut self, chore: Chore) -> bool {
        match chore {
            Chore::Publish { task, batch, folder, .. } => {
                let Some(output) = self.disk.work.remove(&(task, folder)) else {
                    return self.disk.results.contains_key(&(batch, task.number));
                };
                self.check_publication(task, folder, &output);
                let replaced = self.disk.results.insert((batch, task.number), output);
                assert!(replaced.is_none(), "{task:?} has a second accepted result");
            }
            Chore::Discard { task, folders } | Chore::Keep { task, folders, .. } => {
                folders.generations().for_each(|it| _ = self.disk.work.remove(&(task, it)));
            }
            Chore::DiscardImages { .. } => {}
            Chore::SetAside { batch, numbers, attempts } => {
                for (number, attempt) in numbers.into_iter().flatten().zip(attempts) {
                    if let Some(result) = self.disk.results.remove(&(batch.clone(), number)) {
                        self.note("result set aside");
                        self.disk.kept.insert((batch.clone(), number, attempt), result);
                    }
                }
            }
            Chore::BringBack { task, batch, attempt } => {
                if let Some(result) = self.disk.kept.remove(&(batch.clone(), task.number, attempt))
                {
                    self.note("result brought back");
                    self.disk.results.insert((batch.clone(), task.number), result);
                }
                return self.disk.results.contains_key(&(batch, task.number));
            }
            Chore::Notify(notice) => self.check_notice(&notice),
            Chore::Remove { files: Files::Frozen, .. } | Chore::Tidy(_) => {}
            Chore::Remove { id, batch, .. } => {
                self.note("batch removed");
                self.disk.results.retain(|(name, _), _| *name != batch);
                self.disk.work.retain(|(task, _), _| task.batch != id);
                self.disk.kept.retain(|(name, ..), _| *name != batch);
            }
        }
        true
    }

    /// What `status` would say.
    pub fn explain(&self) -> String {
        format!("{:#?}", self.coordinator.as_ref().map(|it| it.machine.answer(&Query::Status)))
    }
}
