//! Keeping each fleet at its wanted number of pilots. It sees needs and pilots, never tasks.
//!
//! Three parts hold the state: the [`Registry`] of fleets, their [`Pilots`], and the [`Schedulers`]
//! with the pace of calls to each. `standby`, `calls` and `balance` only read those, and decide.
//! `workers`, `answers`, `listing` and `steering` carry news and decisions to them.

mod answers;
mod balance;
mod calls;
mod fleet;
mod listing;
mod pilot;
mod pilots;
mod registry;
mod schedulers;
mod standby;
mod steering;
mod workers;

pub use fleet::{Cause, Fleet, Need};
pub use pilot::{Pilot, Presence};
pub use pilots::Pilots;
pub use registry::Registry;
pub use schedulers::Schedulers;

use super::calls::{Outcome, PilotId};
use super::effects::{Effect, Outbox};
use super::format::FleetRecord;
use super::news::{PilotNews, WorkerNews};
use pilot::PilotChange;
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::FleetOrder;
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::time::Timestamp;
use scavenge_deploy::types::Refusal;
use std::time::Duration;

pub struct Fleets {
    now: Timestamp,
    lease: Duration,
    registry: Registry,
    pilots: Pilots,
    schedulers: Schedulers,
    out: Outbox,
    news: Vec<(PilotId, PilotNews)>,
}

impl Fleets {
    pub fn new(lease: Duration, now: Timestamp) -> Self {
        let (registry, pilots, schedulers, out, news) = Default::default();
        Self { now, lease, registry, pilots, schedulers, out, news }
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn pilots(&self) -> &Pilots {
        &self.pilots
    }

    pub fn schedulers(&self) -> &Schedulers {
        &self.schedulers
    }

    pub fn restore(&mut self, record: FleetRecord) {
        for &(job, since) in &record.unlisted {
            self.pilots.expect(&PilotId { fleet: record.name.clone(), job }, since, self.now);
        }
        self.schedulers.locate(&record.name, &record.spec.site);
        self.registry.restore(record);
    }

    pub fn restore_pilot(&mut self, worker: &WorkerInfo) {
        if let Some((job, fleet)) = worker.pilot.zip(worker.fleet.clone()) {
            self.pilots.restore(PilotId { fleet, job }, self.now);
        }
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub fn learn(&mut self, id: PilotId, news: WorkerNews) {
        workers::learn(self, id, news);
    }

    pub fn hear(&mut self, site: &Site, outcome: Outcome) {
        answers::hear(self, site, outcome);
    }

    /// Makes one round of steering. `exclude` are the nodes that new pilots must keep off.
    pub fn steer(&mut self, stopped: bool, needs: Vec<(Name, Need)>, exclude: Vec<String>) {
        steering::steer(self, stopped, needs, exclude);
    }

    /// Makes the fleet and its fallback, or gives them these options.
    pub fn set(&mut self, name: Name, FleetOrder { spec, size, .. }: FleetOrder) {
        let fallback = spec.fallback.clone();
        let mut obsolete = self.registry.fallback_of(&name).map(|it| it.record.clone());
        let fallback_of = self.registry.get(&name).and_then(|old| old.record.fallback_of.clone());
        self.set_one(&name, spec, size, fallback_of);
        if let Some(fallback) = fallback {
            // A fleet cannot move to another cluster.
            let own = obsolete.take_if(|it| !it.spec.site.differs_from(&fallback.site));
            let unused = || self.registry.unused_name(&format!("{name}-fallback"));
            self.set_one(&own.map_or_else(unused, |it| it.name), *fallback, size, Some(name));
        }
        obsolete.inspect(|it| _ = self.remove(&it.name));
    }

    fn set_one(&mut self, name: &Name, spec: FleetSpec, size: u32, fallback_of: Option<Name>) {
        let jobs = self.pilots.with_standbys_of(name).map(|(job, _)| job).collect();
        let has_changed = self.registry.set(name, spec, size, fallback_of, jobs, &mut self.out);
        if has_changed {
            for id in self.pilots.select(|id, pilot| id.fleet == *name && pilot.is_pending()) {
                self.change(&id, PilotChange::Cancel);
            }
        }
        self.registry.get(name).inspect(|it| self.schedulers.locate(name, &it.record.spec.site));
    }

    pub fn scale(&mut self, name: &Name, size: u32) -> Result<u64, Problem> {
        self.registry.scale(name, size, &mut self.out).map(|()| size.into())
    }

    /// Gives the fleet this size, if it exists, and leaves its setbacks as they are.
    pub fn resize(&mut self, name: &Name, size: u32) {
        self.registry.resize(name, size, &mut self.out);
    }

    /// Returns how many pilots will be cancelled.
    pub fn remove(&mut self, name: &Name) -> Result<u64, Problem> {
        let removed = self.registry.remove(name, &mut self.out)?;
        Ok(removed.iter().map(|name| self.pilots.of(name).count() as u64).sum())
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.out.take_effects()
    }

    pub fn take_news(&mut self) -> Vec<(PilotId, PilotNews)> {
        std::mem::take(&mut self.news)
    }

    /// Whether a scheduler rejects our calls, or cannot be reached.
    pub fn is_refused(&self) -> bool {
        let refusals = self.registry.iter().flat_map(Fleet::refusals);
        let mut all = refusals.chain(self.schedulers.listing_failures());
        all.any(|it| matches!(it, Refusal::Rejected(_) | Refusal::Unanswered(_)))
    }

    pub fn is_idle(&self, stopped: bool) -> bool {
        let is_wanted =
            self.pilots.iter().next().is_some() || self.registry.iter().any(Fleet::wants_pilots);
        !self.schedulers.is_calling() && (stopped || !is_wanted)
    }

    fn change(&mut self, id: &PilotId, change: PilotChange) {
        let news = self.pilots.change(id, change, self.now);
        self.news.extend(news.into_iter().map(|news| (id.clone(), news)));
    }
}
