//! The loop around the machine: it turns what arrives into events, and performs effects.

use crate::commit::Commit;
use crate::completion::{Completion, Completions};
use crate::lanes::Lanes;
use crate::machine::{Effect, Event, Machine, TICK, Ticket};
use crate::publish::Publisher;
use crate::storage::{Owner, Store};
use crate::{query, scheduler};
use scavenge_common::ids::WorkerId;
use scavenge_common::inbox::{self, Letter};
use scavenge_common::link::{Incoming, Peer, Router, reconnect_pauses};
use scavenge_common::pool::Pool;
use scavenge_common::protocol::client::{Answer, Query, Reply, Request, RequestId};
use scavenge_common::protocol::worker::ToWorker;
use scavenge_common::protocol::{FromCoordinator, ToCoordinator};
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::types::Job;
use std::collections::HashMap;
use std::io;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::spawn_blocking;
use tokio::time::MissedTickBehavior;

const IDLE_EXIT: Duration = seconds(300);
/// With unfinished tasks the wait is long, as workers that people submit themselves may spend days
/// in Slurm's queue.
const IDLE_EXIT_WITH_TASKS: Duration = seconds(7 * 86400);

pub struct Server {
    pool: Pool,
    owner: Owner,
    machine: Machine,
    store: Store,
    router: Router,
    commits: Sender<Commit>,
    uncommitted: usize,
    /// How many removed batches have yet to leave the store.
    purging: usize,
    lanes: Lanes,
    completions: Completions,
    completed: UnboundedReceiver<Completion>,
    peers: HashMap<WorkerId, Peer>,
    workers: HashMap<Peer, WorkerId>,
    askers: HashMap<Ticket, Peer>,
    last_ticket: Ticket,
    last_message: Instant,
    last_request: Option<Instant>,
    signals: [Signal; 2],
    told_to_leave: Option<Instant>,
}

impl Server {
    pub fn new(
        owner: Owner,
        machine: Machine,
        store: Store,
        router: Router,
        commits: Sender<Commit>,
    ) -> io::Result<Self> {
        // Catch SIGHUP, so that a dropped SSH connection stops nothing. The handler outlives its
        // stream.
        drop(signal(SignalKind::hangup())?);
        let (completions, completed) = unbounded_channel();
        let publisher = Publisher::new(owner.pool().clone(), owner.clone());
        Ok(Self {
            pool: owner.pool().clone(),
            owner,
            machine,
            store,
            router,
            commits,
            uncommitted: 0,
            purging: 0,
            lanes: Lanes::new(publisher, completions.clone()),
            completions,
            completed,
            peers: HashMap::new(),
            workers: HashMap::new(),
            askers: HashMap::new(),
            last_ticket: Ticket(0),
            last_message: Instant::now(),
            last_request: None,
            signals: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?],
            told_to_leave: None,
        })
    }

    pub fn completions(&self) -> Completions {
        self.completions.clone()
    }

    pub async fn serve(mut self, letters: Vec<Letter>, leaves_when_idle: bool) -> io::Result<()> {
        let started = Instant::now();
        let effects = self.machine.start(letters, Timestamp::now());
        self.dispatch(effects);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let [terminate, interrupt] = &mut self.signals;
            // A coordinator that is cut off from the pool falls silent, as workers start another
            // only then.
            let is_of_use = !self.owner.is_cut_off();
            tokio::select! {
                incoming = self.router.receive(), if is_of_use => self.arrive(incoming),
                Some(completion) = self.completed.recv() => self.complete(completion)?,
                _ = terminate.recv() => self.prepare_to_leave(),
                _ = interrupt.recv() => self.prepare_to_leave(),
                _ = ticks.tick() => {
                    let has_trash = self.lanes.tend_trash();
                    if let Some(why) = self.reason_to_leave(started, leaves_when_idle, has_trash) {
                        tracing::info!("leaving: {why}");
                        return Ok(());
                    }
                    if is_of_use {
                        self.notice_deaths();
                        self.apply(Event::Tick);
                    }
                }
            }
        }
    }

    fn prepare_to_leave(&mut self) {
        self.told_to_leave.get_or_insert_with(Instant::now);
    }

    fn reason_to_leave(
        &self,
        started: Instant,
        leaves_when_idle: bool,
        has_trash: bool,
    ) -> Option<&'static str> {
        let machine = &self.machine;
        if let Some(waited) = self.told_to_leave.map(|told| told.elapsed()) {
            // The pilot that hosts us may be ending too, and its replacement should be submitted
            // first.
            let is_needed = (machine.has_pilots() && waited < seconds(2)) || machine.is_calling();
            return (!is_needed || waited > seconds(10)).then_some("it was sent a signal");
        }
        if !machine.is_idle() || self.uncommitted + self.purging > 0 || has_trash {
            return None;
        }
        if machine.is_stopped() {
            // In a stopped pool, a coordinator is started for one request.
            let is_served = self.last_request.map(|last| last.elapsed() > TICK);
            return is_served
                .unwrap_or(started.elapsed() > seconds(5))
                .then_some("the pool is stopped");
        }
        let patience =
            if machine.has_unfinished_tasks() { IDLE_EXIT_WITH_TASKS } else { IDLE_EXIT };
        (leaves_when_idle && self.last_message.elapsed() > patience)
            .then_some("it has long been idle")
    }

    /// A worker on this host whose process is gone need not be waited for.
    fn notice_deaths(&mut self) {
        let missing = self.machine.missing_processes();
        let dead =
            missing.filter(|(id, it)| !self.peers.contains_key(id) && it.is_alive() == Some(false));
        for worker in dead.map(|(worker, _)| worker).collect::<Vec<_>>() {
            self.apply(Event::WorkerDied(worker));
        }
    }

    fn arrive(&mut self, incoming: Incoming) {
        self.last_message = Instant::now();
        match incoming {
            Incoming::Message(_, ToCoordinator::Greeting | ToCoordinator::Inputs { .. }) => {}
            Incoming::Message(_, ToCoordinator::Yield) => {
                tracing::info!(
                    "a waiting command asks for the pool, to submit pilots from its host"
                );
                self.prepare_to_leave();
            }
            Incoming::Message(peer, ToCoordinator::Worker(worker, message)) => {
                self.peers.insert(worker, peer.clone());
                self.workers.insert(peer, worker);
                self.apply(Event::Worker(worker, message));
            }
            Incoming::Message(peer, ToCoordinator::Request(id, request)) => {
                self.ask(peer, id, request)
            }
            Incoming::Message(peer, ToCoordinator::Query(query)) => {
                // The answer waits for the disk like any reply: what it shows must survive a crash.
                let reply = Effect::Reply(self.ticket_for(peer), self.answer(&query));
                self.dispatch(vec![reply]);
            }
            Incoming::Closed(peer) => {
                let worker = self.workers.remove(&peer);
                if let Some(worker) = worker.filter(|it| self.peers.get(it) == Some(&peer)) {
                    self.peers.remove(&worker);
                    self.apply(Event::LinkLost(worker));
                }
            }
        }
    }

    fn answer(&self, query: &Query) -> Reply {
        let mut reply = self.machine.answer(query);
        match &mut reply {
            Ok(Answer::Progress(progress)) => {
                progress.needs_another_host = self.machine.is_refused() && Job::current().is_some()
            }
            Ok(Answer::IsPurging(it)) => *it = self.purging > 0,
            _ => {}
        }
        reply
    }

    fn ask(&mut self, peer: Peer, id: Option<RequestId>, request: Request) {
        self.last_request = Some(Instant::now());
        let ticket = self.ticket_for(peer);
        self.apply(Event::Request(ticket, id, request));
    }

    fn ticket_for(&mut self, peer: Peer) -> Ticket {
        self.last_ticket.0 += 1;
        self.askers.insert(self.last_ticket, peer);
        self.last_ticket
    }

    fn complete(&mut self, completion: Completion) -> io::Result<()> {
        match completion {
            Completion::Event(event) => self.apply(event),
            Completion::Committed { count, then } => {
                self.uncommitted -= count;
                let mut bundles: HashMap<WorkerId, Vec<ToWorker>> = HashMap::new();
                for effect in then {
                    match effect {
                        Effect::Send(to, message) => bundles.entry(to).or_default().push(message),
                        other => self.perform(other),
                    }
                }
                bundles.into_iter().for_each(|(to, all)| self.tell(to, ToWorker::Several(all)));
            }
            Completion::Purged(count, store) => {
                (self.purging, self.store) = (self.purging - count, store)
            }
            Completion::Filled(ticket, reply) => self.reply(ticket, reply),
            Completion::Fatal(error) => return Err(error),
        }
        Ok(())
    }

    fn apply(&mut self, event: Event) {
        let effects = self.machine.apply(event, Timestamp::now());
        self.dispatch(effects);
    }

    fn dispatch(&mut self, effects: Vec<Effect>) {
        let mut commit = Commit::default();
        for effect in effects {
            match effect {
                Effect::Store(write) => commit.writes.push(write),
                Effect::HeartbeatReply(_) | Effect::Log(_) => self.perform(effect),
                _ => commit.then.push(effect),
            }
        }
        if !(commit.writes.is_empty() && commit.then.is_empty()) {
            self.commit(commit);
        }
    }

    fn commit(&mut self, commit: Commit) {
        self.uncommitted += 1;
        // If the writer has failed, its error is on its way here.
        let _ = self.commits.send(commit);
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Store(_) => unreachable!("writes go to the writer"),
            Effect::Log(line) => tracing::info!("{line}"),
            Effect::HeartbeatReply(worker) => {
                self.tell(worker, self.machine.heartbeat_reply(worker))
            }
            Effect::Send(worker, message) => self.tell(worker, message),
            Effect::Reply(ticket, reply) if query::lacks_results(&reply) => {
                let store = self.store.clone();
                self.off_loop(move |_| {
                    Completion::Filled(ticket, query::fill_in_results(&store, reply))
                });
            }
            Effect::Reply(ticket, reply) => self.reply(ticket, reply),
            Effect::Chore(lane, id, chore) => self.lanes.add(lane, id, chore),
            Effect::Purge(batch) => {
                self.purging += 1;
                let _ = self.commits.send(Commit { purge: Some(batch), ..Commit::default() });
            }
            Effect::Continue => _ = self.completions.send(Completion::Event(Event::Continue)),
            Effect::ReadInbox => {
                self.off_loop(|pool| Completion::Event(Event::InboxRead(read_inbox(pool))))
            }
            Effect::RemoveLetter(name) => {
                let pool = self.pool.clone();
                spawn_blocking(move || inbox::remove(&pool, &name));
            }
            Effect::ProbeDisk => {
                self.off_loop(|pool| {
                    let is_full = || !pool.keep_reserve() || pool.is_full();
                    let full = is_full() && {
                        pool.give_up_images(0);
                        is_full()
                    };
                    Completion::Event(Event::DiskProbed { full })
                });
            }
            Effect::Call(site, call) => {
                let (pool, completions) = (self.pool.clone(), self.completions());
                tokio::spawn(async move {
                    if let Some(outcome) = scheduler::call(pool, &site, call).await {
                        let _ = completions.send(Completion::Event(Event::Called(site, outcome)));
                    }
                });
            }
        }
    }

    fn off_loop(&self, work: impl FnOnce(&Pool) -> Completion + Send + 'static) {
        let (pool, completions) = (self.pool.clone(), self.completions());
        spawn_blocking(move || completions.send(work(&pool)).is_ok());
    }

    fn tell(&mut self, worker: WorkerId, message: ToWorker) {
        if let Some(peer) = self.peers.get(&worker) {
            self.router.send(peer, &FromCoordinator::Worker(message));
        }
    }

    fn reply(&mut self, ticket: Ticket, reply: Reply) {
        if let Some(peer) = self.askers.remove(&ticket) {
            self.router.send(&peer, &FromCoordinator::Reply(reply));
        }
    }
}

/// Reads the inbox, with retries, as errors on a shared file system mostly pass. If one does not,
/// the tasks of the unread letters run again, which is better than a pool that waits for ever.
pub fn read_inbox(pool: &Pool) -> Vec<Letter> {
    for pause in reconnect_pauses(seconds(1)).take(12) {
        match inbox::read(pool) {
            Ok(letters) => return letters,
            Err(_) => std::thread::sleep(pause),
        }
    }
    inbox::read(pool)
        .inspect_err(|it| tracing::warn!("cannot read the inbox: {it}"))
        .unwrap_or_default()
}
