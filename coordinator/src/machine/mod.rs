//! The coordinator's decisions: events go in, effects come out. Nothing below here touches a file,
//! a socket or a clock. `docs/architecture.md` shows the parts.
//!
//! The shell must keep one rule: an effect happens only after every [`Effect::Store`] of the same
//! `apply`, and of all before it, is on disk. Only [`Effect::HeartbeatReply`] and [`Effect::Log`]
//! may go ahead.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod account;
mod calls;
mod chores;
mod effects;
mod event;
mod fleets;
mod flows;
pub mod format;
mod health;
mod links;
mod news;
mod numbers;
mod parts;
mod plan;
mod requests;
mod roster;
mod seating;
mod show;
mod space;
#[cfg(test)]
mod stories;
mod tasks;

pub use calls::{Call, Outcome, PilotId};
pub use effects::{Effect, Lane};
pub use event::{Event, TICK, Ticket};
pub use show::ended_attempt;

use effects::Outbox;
use flows::{apply, assign, notify, presence, restore, steer, worker_messages};
use format::Record;
use parts::Parts;
use scavenge_common::ids::WorkerId;
use scavenge_common::inbox::Letter;
use scavenge_common::process::ProcessId;
use scavenge_common::protocol::client::{Query, Reply, Request};
use scavenge_common::protocol::worker::{FromWorker, ToWorker};
use scavenge_common::time::Timestamp;
use std::time::Duration;

/// Time alone changes little of what waiting work needs, and a survey looks at every batch.
const BETWEEN_IDLE_SURVEYS: Duration = Duration::from_secs(5);

pub struct Machine {
    parts: Parts,
    out: Outbox,
    /// When the batches were last surveyed for notices and for pilots, unless something has happened since.
    surveyed: Option<Timestamp>,
}

impl Machine {
    /// An empty pool, to [`restore`](Self::restore) records into.
    pub fn new(lease: Duration, stopped: bool, now: Timestamp) -> Self {
        Self { parts: Parts::new(lease, stopped, now), out: Outbox::default(), surveyed: None }
    }

    /// Records must come in the order of their keys.
    pub fn restore(&mut self, record: Record) {
        restore::restore(&mut self.parts, record);
    }

    /// Takes up what the last coordinator left unfinished.
    pub fn start(&mut self, letters: Vec<Letter>, now: Timestamp) -> Vec<Effect> {
        self.parts.now = now;
        restore::resume(&mut self.parts, &mut self.out);
        self.apply(Event::InboxRead(letters), now)
    }

    pub fn apply(&mut self, event: Event, now: Timestamp) -> Vec<Effect> {
        self.advance(now);
        // A round looks at every job that waits, so a loop of calls leaves it to the next event.
        let is_in_a_loop = now.since(self.parts.last_asked) < TICK
            && matches!(&event, Event::Request(.., Request::Submit(it)) if it.spec.is_job_script());
        let steers =
            !is_in_a_loop && matches!(event, Event::Tick | Event::Called(..) | Event::Request(..));
        let (is_a_tick, is_a_request) =
            (matches!(event, Event::Tick), matches!(event, Event::Request(..) | Event::Continue));
        let is_routine = is_a_tick || matches!(&event, Event::Worker(_, FromWorker::Heartbeat(_)));
        self.route(event);
        let Self { parts, out, surveyed } = self;
        surveyed.take_if(|time| {
            !is_routine || out.has_news() || now.since(*time) >= BETWEEN_IDLE_SURVEYS
        });
        let surveys = surveyed.is_none();
        if is_a_tick && surveys {
            notify::notify(parts, out);
            *surveyed = Some(now);
        }
        if is_a_request && !is_in_a_loop {
            notify::reopen(parts, out);
        }
        if !is_in_a_loop && out.take_replan() {
            assign::place(parts, out);
            // The starts that placement has just made call for no further round.
            out.take_replan();
        }
        for (job, fleet, news) in parts.roster.take_news() {
            parts.fleets.learn(PilotId { fleet, job }, news);
            *surveyed = None;
        }
        if steers {
            let mut needs = Vec::new();
            if surveys {
                flows::fleet_size::follow_requests(parts);
                needs.extend(
                    parts
                        .fleets
                        .registry()
                        .iter()
                        .map(|it| (it.name().clone(), plan::need(parts, it))),
                );
            }
            parts.fleets.steer(parts.is_stopped, needs, parts.health.nodes_to_exclude());
        }
        for (pilot, news) in parts.fleets.take_news() {
            presence::hear_of_pilot(parts, out, &pilot, news);
        }
        let mut effects = out.take_effects();
        effects.extend(parts.fleets.take_effects());
        effects
    }

    fn advance(&mut self, now: Timestamp) {
        let parts = &mut self.parts;
        // After a gap in our own ticks, the silence was ours and not the workers'.
        if now.since(parts.now) > (parts.roster.lease() / 4).max(TICK * 2) {
            parts.roster.renew_all_leases(now);
        }
        parts.now = now;
        parts.fleets.advance(now);
    }

    fn route(&mut self, event: Event) {
        let Self { parts, out, .. } = self;
        match event {
            Event::Tick => {
                presence::check_leases(parts, out);
                apply::end_backoffs(parts, out);
                parts.health.expire(parts.now, out);
                parts.space.probe_if_due(parts.now, out);
                parts.account.save_if_old(parts.now, out);
                if parts.seating.needs_round(parts.now) {
                    out.replan();
                }
            }
            Event::Worker(worker, message) => worker_messages::hear(parts, out, worker, message),
            Event::LinkLost(worker) => presence::link_lost(parts, out, worker),
            Event::WorkerDied(worker) => presence::worker_died(parts, out, worker),
            Event::InboxRead(letters) => worker_messages::read_inbox(parts, out, letters),
            Event::Request(ticket, id, request) => {
                flows::requests::receive(parts, out, ticket, id, request)
            }
            Event::Continue => flows::requests::go_on(parts, out),
            Event::StopSeen => _ = steer::stop(parts, out),
            Event::ChoreDone(chore) => flows::publishing::finish_chore(parts, out, chore, true),
            Event::OutputMissing(chore) => {
                flows::publishing::finish_chore(parts, out, chore, false)
            }
            Event::ChoreStuck(chore, cause) => parts.chores.note_stuck(chore, cause),
            Event::DiskProbed { full } => parts.space.probed(full, parts.now, out),
            Event::Called(site, outcome) => parts.fleets.hear(&site, outcome),
        }
    }

    /// Answers a query. Results and histories are not in memory, so the shell must fill in each
    /// `result`, `usage` or `history` that is present.
    pub fn answer(&self, query: &Query) -> Reply {
        show::answer(&self.parts, query)
    }

    /// The answer to a heartbeat.
    pub fn heartbeat_reply(&self, worker: WorkerId) -> ToWorker {
        ToWorker::HeartbeatReply {
            lease: self.parts.roster.lease(),
            expects_work: plan::expects_work(&self.parts)
                || plan::awaits_its_gpus(&self.parts, worker),
            expects_gang: plan::expects_gang(&self.parts, worker),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.parts.is_stopped
    }

    /// Whether no worker, pilot, request, chore, notice or call to a scheduler needs a coordinator.
    pub fn is_idle(&self) -> bool {
        let Parts { is_stopped, roster, chores, fleets, requests, .. } = &self.parts;
        // Stopped workers that are out of touch see the pool's marker, and leave by themselves.
        let has_workers = roster.workers().any(|worker| !is_stopped || worker.linked);
        // Chores are stored, so one that is stuck need not hold up a stop.
        let has_chores = !(chores.is_empty() || (*is_stopped && chores.are_all_stuck()));
        !has_workers
            && !has_chores
            && requests.is_idle()
            && fleets.is_idle(*is_stopped)
            && (self.surveyed.is_some() || show::due_news(&self.parts).is_empty())
    }

    pub fn has_pilots(&self) -> bool {
        self.parts.fleets.pilots().members().next().is_some()
    }

    pub fn has_unfinished_tasks(&self) -> bool {
        self.parts.tasks.batches().any(|batch| batch.counts.unfinished() > 0)
    }

    /// Whether a scheduler rejects our calls, or cannot be reached.
    pub fn is_refused(&self) -> bool {
        self.parts.fleets.is_refused()
    }

    pub fn is_calling(&self) -> bool {
        self.parts.fleets.schedulers().is_calling()
    }

    /// The processes of workers that are out of touch. The scheduler answers for pilots, and also
    /// says why one ended.
    pub fn missing_processes(&self) -> impl Iterator<Item = (WorkerId, &ProcessId)> {
        let workers = self.parts.roster.iter();
        let missing = workers.filter(|(_, it)| !it.linked && it.info.pilot.is_none());
        missing.filter_map(|(id, worker)| Some((id, worker.info.process.as_ref()?)))
    }
}
