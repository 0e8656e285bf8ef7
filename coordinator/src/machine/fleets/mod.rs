//! Keeping each fleet at its wanted number of pilots. It sees needs and pilots, never tasks.

mod answers;
mod calling;
mod desk;
mod fleet;
mod orders;
mod pilot;
mod sizing;
mod standby;
mod steering;

pub use desk::Desk;
pub use fleet::{Cause, Fleet, Need};
pub use pilot::{Pilot, Presence};

use super::calls::PilotId;
use super::effects::{Effect, Outbox};
use super::format::FleetRecord;
use super::news::{PilotNews, WorkerNews};
use pilot::{Cancel, Role, Sighting};
use scavenge_common::fleet::Site;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::time::Timestamp;
use scavenge_deploy::types::{JobState, Refusal};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub struct Fleets {
    now: Timestamp,
    lease: Duration,
    fleets: BTreeMap<Name, Fleet>,
    pilots: BTreeMap<PilotId, Pilot>,
    /// Of each fleet, and of removed ones, whose pilots have yet to be cancelled there.
    sites: BTreeMap<Name, Site>,
    desks: BTreeMap<Site, Desk>,
    /// Ended before connecting, with their logs yet to be read.
    stillborn: BTreeMap<PilotId, Pilot>,
    /// Whose logs are still kept.
    ended: VecDeque<PilotId>,
    out: Outbox,
    news: Vec<(PilotId, PilotNews)>,
}

impl Fleets {
    pub fn new(lease: Duration, now: Timestamp) -> Self {
        let (fleets, pilots, sites, desks, stillborn, ended, out, news) = Default::default();
        Self { now, lease, fleets, pilots, sites, desks, stillborn, ended, out, news }
    }

    pub fn restore(&mut self, record: FleetRecord) {
        for &(job, since) in &record.unlisted {
            self.expect(PilotId { fleet: record.name.clone(), job }, since);
        }
        self.admit(record);
    }

    /// A job that has been submitted, and that listings may not show for a while.
    fn expect(&mut self, id: PilotId, since: Timestamp) -> &mut Pilot {
        let new = Pilot::new(JobState::Pending(None), self.now);
        self.pilots.entry(id).or_insert(Pilot { sighting: Sighting::Awaited(since), ..new })
    }

    fn admit(&mut self, record: FleetRecord) {
        self.sites.insert(record.name.clone(), record.spec.site.clone());
        self.fleets.insert(record.name.clone(), Fleet::new(record));
    }

    pub fn restore_pilot(&mut self, worker: &WorkerInfo) {
        if let Some((job, fleet)) = worker.pilot.zip(worker.fleet.clone()) {
            let pilot = Pilot::new(JobState::Running, self.now);
            self.pilots
                .insert(PilotId { fleet, job }, Pilot { presence: Presence::Silent, ..pilot });
        }
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub fn learn(&mut self, id: PilotId, news: WorkerNews) {
        // A late heartbeat must not bring a pilot back, to crowd out a live one.
        if self.ended.contains(&id) {
            return;
        }
        if let WorkerNews::Linked(shape) = news {
            let new = || Pilot::new(JobState::Running, self.now);
            let pilot = self.pilots.entry(id.clone()).or_insert_with(new);
            let is_first_contact = pilot.presence == Presence::Never;
            (pilot.state, pilot.presence) = (JobState::Running, Presence::Linked);
            // The roster forgets a worker that it has given up, and that it was draining.
            if pilot.released {
                self.news.push((id.clone(), PilotNews::Surplus));
            }
            if is_first_contact {
                (pilot.cancel, pilot.role) = (Cancel::No, Role::Member);
                self.note_working_pilot(&id, shape);
            }
            return;
        }
        if let WorkerNews::Submitted(job) = news {
            let (standby, now) = (PilotId { job, ..id }, self.now);
            if !self.ended.contains(&standby) && !self.pilots.contains_key(&standby) {
                self.expect(standby, now).role = Role::Standby(now);
            }
            return;
        }
        if news == WorkerNews::GaveUpOnGang {
            return self.set_back(&id.fleet, Cause::TooFewForGang);
        }
        // News of a pilot that has no worker is of an earlier start of its job.
        let Some(pilot) = self.pilots.get_mut(&id).filter(|it| it.presence != Presence::Never)
        else {
            return;
        };
        pilot.attended = self.now;
        match news {
            WorkerNews::Restarted => (pilot.presence, pilot.released) = (Presence::Never, false),
            WorkerNews::Silent => pilot.presence = Presence::Silent,
            WorkerNews::Lost => pilot.presence = Presence::Lost,
            WorkerNews::Left => pilot.presence = Presence::Left,
            _ => return pilot.released = true,
        }
        let site = self.site_of(&id.fleet).clone();
        self.desks.entry(site).or_default().stir(self.now);
    }

    fn site_of(&self, fleet: &Name) -> &Site {
        static UNKNOWN: Site = Site(None);
        self.sites.get(fleet).unwrap_or(&UNKNOWN)
    }

    pub fn desk_of(&self, fleet: &Name) -> Option<&Desk> {
        self.desks.get(self.site_of(fleet))
    }

    fn all_of<'a>(&'a self, fleet: &'a Name) -> impl Iterator<Item = (JobId, &'a Pilot)> {
        let [first, last] =
            [0, u64::MAX].map(|job| PilotId { fleet: fleet.clone(), job: JobId(job) });
        self.pilots.range(first..=last).map(|(id, pilot)| (id.job, pilot))
    }

    /// Without its standby.
    pub fn of<'a>(&'a self, fleet: &'a Name) -> impl Iterator<Item = (JobId, &'a Pilot)> {
        self.all_of(fleet).filter(|(_, pilot)| !pilot.is_standby())
    }

    pub fn get(&self, name: &Name) -> Option<&Fleet> {
        self.fleets.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fleet> {
        self.fleets.values()
    }

    /// Without standbys.
    pub fn pilots(&self) -> impl Iterator<Item = &Pilot> {
        self.pilots.values().filter(|pilot| !pilot.is_standby())
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.out.take_effects()
    }

    pub fn take_news(&mut self) -> Vec<(PilotId, PilotNews)> {
        std::mem::take(&mut self.news)
    }

    pub fn is_held_back(&self) -> bool {
        self.fleets.values().any(|fleet| fleet.wants_pilots() && fleet.setback.is_some())
    }

    pub fn is_refused(&self) -> bool {
        let setbacks = self.iter().flat_map(|it| it.setback.iter().chain(&it.standby_setback));
        let refusals = setbacks.filter_map(|setback| setback.cause.refusal());
        let failures = self.desks.values().filter_map(|desk| Some(&desk.failure.as_ref()?.0));
        refusals
            .chain(failures)
            .any(|it| matches!(it, Refusal::Rejected(_) | Refusal::Unanswered(_)))
    }

    pub fn is_calling(&self) -> bool {
        self.desks.values().any(|desk| desk.call.is_some())
    }

    pub fn is_idle(&self, stopped: bool) -> bool {
        let is_wanted = !self.pilots.is_empty() || self.iter().any(Fleet::wants_pilots);
        !self.is_calling() && (stopped || !is_wanted)
    }
}
