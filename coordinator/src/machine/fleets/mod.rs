//! Keeping each fleet at its wanted number of pilots. It sees demand and pilots, never tasks.
//!
//! Only one Slurm call is under way at a time, so a listing reflects every earlier submission.

mod answers;
mod orders;
mod steering;

use super::effects::{Effect, Outbox};
use super::format::FleetRecord;
use super::news::{PilotNews, WorkerNews};
use super::slurm::SlurmCall;
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::answers::{JobState, Refusal};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The pause between listings while a pilot's state is in doubt. It doubles up to the steady one.
const FIRST_LISTING_PAUSE: Duration = seconds(2);
const STEADY_LISTING_PAUSE: Duration = seconds(16);

pub struct Fleet {
    pub record: FleetRecord,
    pub setback: Option<Setback>,
    /// It has had more pending pilots than work since then.
    surplus_since: Option<Timestamp>,
    wants_pilots: bool,
}

/// Why a fleet submits nothing for a while.
pub struct Setback {
    pub cause: Cause,
    /// How many there have been in a row.
    pub count: u32,
    pub since: Timestamp,
    pub until: Timestamp,
}

pub enum Cause {
    Refused(Refusal),
    /// A pilot ended before its worker connected.
    Stillborn {
        job: JobId,
        story: String,
    },
    /// Slurm started too few at once for a gang. Another alone would only sit idle again.
    TooFewForGang,
}

pub struct Pilot {
    pub fleet: Name,
    pub state: JobState,
    pub presence: Presence,
    /// Warned or draining, so that it no longer counts towards the fleet's size.
    pub released: bool,
    cancel: Cancel,
    /// When this coordinator submitted it.
    submitted: Option<Timestamp>,
    /// When it last had a worker, or was pending and so needed none.
    attended: Timestamp,
    /// The last listing lacked it. One such listing may be wrong.
    missed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Never,
    Linked,
    Silent,
    /// Silent for so long that its tasks have been taken back.
    Lost,
    Left,
}

#[derive(Clone, Copy, PartialEq)]
enum Cancel {
    No,
    Due,
    Sent,
}

pub struct Fleets {
    now: Timestamp,
    lease: Duration,
    fleets: BTreeMap<Name, Fleet>,
    pilots: BTreeMap<JobId, Pilot>,
    call: Option<SlurmCall>,
    /// False while Slurm may hold pilots that we do not know of.
    is_current: bool,
    listed: Option<Timestamp>,
    /// When something last happened that a listing would explain.
    stirred: Option<Timestamp>,
    listing_pause: Duration,
    listing_error: Option<String>,
    /// Ended before connecting, with their logs yet to be read.
    stillborn: BTreeMap<JobId, Pilot>,
    /// Whose logs are still kept.
    ended: VecDeque<JobId>,
    out: Outbox,
    news: Vec<(JobId, PilotNews)>,
}

impl Fleet {
    fn new(record: FleetRecord) -> Self {
        Self { record, setback: None, surplus_since: None, wants_pilots: false }
    }

    pub fn name(&self) -> &Name {
        &self.record.name
    }

    pub fn shape(&self) -> PilotShape {
        self.record.seen.unwrap_or(self.record.spec.shape)
    }
}

impl Pilot {
    fn new(fleet: Name, state: JobState, now: Timestamp) -> Self {
        Self {
            fleet,
            state,
            presence: Presence::Never,
            released: false,
            cancel: Cancel::No,
            submitted: None,
            attended: now,
            missed: false,
        }
    }

    pub fn is_being_cancelled(&self) -> bool {
        self.cancel != Cancel::No
    }

    /// Slurm's word for why it is pending.
    pub fn reason(&self) -> Option<&str> {
        match &self.state {
            JobState::Pending { reason } if !["", "None"].contains(&reason.as_str()) => {
                Some(reason)
            }
            _ => None,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.presence == Presence::Never && matches!(self.state, JobState::Pending { .. })
    }
}

impl Fleets {
    pub fn new(lease: Duration, now: Timestamp) -> Self {
        Self {
            now,
            lease,
            fleets: BTreeMap::new(),
            pilots: BTreeMap::new(),
            call: None,
            is_current: false,
            listed: None,
            stirred: None,
            listing_pause: FIRST_LISTING_PAUSE,
            listing_error: None,
            stillborn: BTreeMap::new(),
            ended: VecDeque::new(),
            out: Outbox::default(),
            news: Vec::new(),
        }
    }

    pub fn restore(&mut self, record: FleetRecord) {
        self.fleets.insert(record.name.clone(), Fleet::new(record));
    }

    pub fn restore_pilot(&mut self, worker: &WorkerInfo) {
        if let Some((job, fleet)) = worker.pilot.zip(worker.fleet.clone()) {
            let pilot = Pilot::new(fleet, JobState::Running, self.now);
            self.pilots.insert(job, Pilot { presence: Presence::Silent, ..pilot });
        }
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub fn learn(&mut self, job: JobId, fleet: Name, news: WorkerNews) {
        // A late heartbeat must not bring a pilot back, to crowd out a live one.
        if self.ended.contains(&job) {
            return;
        }
        if let WorkerNews::Linked(shape) = news {
            let new = || Pilot::new(fleet.clone(), JobState::Running, self.now);
            let pilot = self.pilots.entry(job).or_insert_with(new);
            let is_first_contact = pilot.presence == Presence::Never;
            (pilot.state, pilot.presence) = (JobState::Running, Presence::Linked);
            // The roster forgets a worker that it has given up, and that it was draining.
            if pilot.released {
                self.news.push((job, PilotNews::Surplus));
            }
            if is_first_contact {
                pilot.cancel = Cancel::No;
                self.note_working_pilot(&fleet, job, shape);
            }
            return;
        }
        if news == WorkerNews::GaveUpOnGang {
            return self.set_back(&fleet, Cause::TooFewForGang);
        }
        let Some(pilot) = self.pilots.get_mut(&job) else { return };
        pilot.attended = self.now;
        match news {
            WorkerNews::Silent => pilot.presence = Presence::Silent,
            WorkerNews::Lost => pilot.presence = Presence::Lost,
            WorkerNews::Left => pilot.presence = Presence::Left,
            _ => return pilot.released = true,
        }
        self.stir();
    }

    fn stir(&mut self) {
        // A steady run of news must not put the listing off for ever.
        if self.stirred <= self.listed {
            self.stirred = Some(self.now);
        }
        self.listing_pause = FIRST_LISTING_PAUSE;
    }

    pub fn of<'a>(&'a self, fleet: &'a Name) -> impl Iterator<Item = (JobId, &'a Pilot)> {
        self.pilots.iter().filter(move |(_, it)| it.fleet == *fleet).map(|(job, it)| (*job, it))
    }

    pub fn get(&self, name: &Name) -> Option<&Fleet> {
        self.fleets.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fleet> {
        self.fleets.values()
    }

    pub fn pilots(&self) -> impl Iterator<Item = &Pilot> {
        self.pilots.values()
    }

    pub fn listing_error(&self) -> Option<&String> {
        self.listing_error.as_ref()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.out.take_effects()
    }

    pub fn take_news(&mut self) -> Vec<(JobId, PilotNews)> {
        std::mem::take(&mut self.news)
    }

    pub fn is_held_back(&self) -> bool {
        self.fleets.values().any(|fleet| fleet.wants_pilots && fleet.setback.is_some())
    }

    pub fn is_calling(&self) -> bool {
        self.call.is_some()
    }

    pub fn is_idle(&self, stopped: bool) -> bool {
        let is_wanted = !self.pilots.is_empty() || self.fleets.values().any(|it| it.wants_pilots);
        !self.is_calling() && (stopped || !is_wanted)
    }
}
