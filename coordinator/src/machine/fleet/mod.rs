//! Keeping each fleet at its wanted number of pilots. It sees demand and pilots, never tasks.
//!
//! Only one Slurm call is under way at a time, so a listing reflects every earlier submission.

mod answers;
mod orders;
mod steering;

use super::Effect;
use scavenge_common::fleet::{FleetSpec, PilotShape};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::Eviction;
use scavenge_deploy::answers::{JobState, ListedJob, Refusal};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The pause between listings while a pilot's state is in doubt. It doubles up to the steady one.
const FIRST_LISTING_PAUSE: Duration = seconds(2);
const STEADY_LISTING_PAUSE: Duration = seconds(16);

#[derive(Clone, Debug, PartialEq)]
pub enum SlurmCall {
    Submit {
        fleet: Name,
        spec: FleetSpec,
        exclude: Vec<String>,
    },
    List,
    /// A pilot that we take for pending may have just started, and be about to get tasks.
    Cancel {
        jobs: Vec<JobId>,
        only_if_pending: bool,
    },
    ReadLog(JobId),
    /// Has no answer.
    RemoveLog(JobId),
}

#[derive(Debug)]
pub enum SlurmAnswer {
    Submitted(Result<JobId, Refusal>),
    Listed(Result<Vec<ListedJob>, String>),
    Cancelled,
    Log { job: JobId, tail: String },
}

/// What the queue has learnt of a pilot's worker.
pub struct PilotNews {
    pub job: JobId,
    pub fleet: Name,
    pub sign: Sign,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    Linked(PilotShape),
    Warned,
    Silent,
    /// Silent for so long that its tasks have been taken back.
    Lost,
    Left,
    /// It is leaving, having waited in vain for the rest of a gang's workers.
    GaveUpOnGang,
}

/// What the queue should know of a pilot.
#[derive(Clone, Copy)]
pub enum Fate {
    Suspended,
    /// The fleet has shrunk, and can do without it once its tasks have ended.
    Surplus,
    Over(Eviction),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetRecord {
    pub name: Name,
    pub spec: FleetSpec,
    pub size: u32,
    /// The most that its pilots have really offered.
    pub seen: Option<PilotShape>,
}

pub(super) struct Fleet {
    pub record: FleetRecord,
    pub setback: Option<Setback>,
    /// It has had more pending pilots than work since then.
    surplus_since: Option<Timestamp>,
    wants_pilots: bool,
}

/// Why a fleet submits nothing for a while.
pub(super) struct Setback {
    pub cause: Cause,
    /// How many there have been in a row.
    pub count: u32,
    pub since: Timestamp,
    pub until: Timestamp,
}

pub(super) enum Cause {
    Refused(Refusal),
    /// A pilot ended before its worker connected.
    Stillborn {
        job: JobId,
        story: String,
    },
    /// Slurm started too few at once for a gang. Another alone would only sit idle again.
    TooFewForGang,
}

pub(super) struct Pilot {
    pub fleet: Name,
    pub state: JobState,
    pub contact: Contact,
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
pub(super) enum Contact {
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

pub(super) struct Fleets {
    now: Timestamp,
    lease: Duration,
    pub fleets: BTreeMap<Name, Fleet>,
    pub pilots: BTreeMap<JobId, Pilot>,
    call: Option<SlurmCall>,
    /// False while Slurm may hold pilots that we do not know of.
    is_current: bool,
    listed: Timestamp,
    /// When something last happened that a listing would explain.
    stirred: Timestamp,
    listing_pause: Duration,
    pub listing_error: Option<String>,
    /// Ended before connecting, with their logs yet to be read.
    stillborn: BTreeMap<JobId, Pilot>,
    /// Whose logs are still kept.
    ended: VecDeque<JobId>,
    effects: Vec<Effect>,
    fates: Vec<(JobId, Fate)>,
}

impl Fleet {
    fn new(record: FleetRecord) -> Self {
        Self { record, setback: None, surplus_since: None, wants_pilots: false }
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
            contact: Contact::Never,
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

    pub fn is_pending(&self) -> bool {
        self.contact == Contact::Never && matches!(self.state, JobState::Pending { .. })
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
            listed: Timestamp(0),
            stirred: Timestamp(0),
            listing_pause: FIRST_LISTING_PAUSE,
            listing_error: None,
            stillborn: BTreeMap::new(),
            ended: VecDeque::new(),
            effects: Vec::new(),
            fates: Vec::new(),
        }
    }

    pub fn restore(&mut self, record: FleetRecord) {
        self.fleets.insert(record.name.clone(), Fleet::new(record));
    }

    pub fn restore_pilot(&mut self, worker: &WorkerInfo) {
        if let Some((job, fleet)) = worker.pilot.zip(worker.fleet.clone()) {
            let pilot = Pilot::new(fleet, JobState::Running, self.now);
            self.pilots.insert(job, Pilot { contact: Contact::Silent, ..pilot });
        }
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub fn learn(&mut self, PilotNews { job, fleet, sign }: PilotNews) {
        // A late heartbeat must not bring a pilot back, to crowd out a live one.
        if self.ended.contains(&job) {
            return;
        }
        if let Sign::Linked(shape) = sign {
            let new = || Pilot::new(fleet.clone(), JobState::Running, self.now);
            let pilot = self.pilots.entry(job).or_insert_with(new);
            let is_first_contact = pilot.contact == Contact::Never;
            (pilot.state, pilot.contact) = (JobState::Running, Contact::Linked);
            // The queue forgets a worker that it has given up, and that it was draining.
            self.fates.extend(pilot.released.then_some((job, Fate::Surplus)));
            if is_first_contact {
                pilot.cancel = Cancel::No;
                self.note_working_pilot(&fleet, shape);
            }
            return;
        }
        if sign == Sign::GaveUpOnGang {
            return self.set_back(&fleet, Cause::TooFewForGang);
        }
        let Some(pilot) = self.pilots.get_mut(&job) else { return };
        pilot.attended = self.now;
        match sign {
            Sign::Silent => pilot.contact = Contact::Silent,
            Sign::Lost => pilot.contact = Contact::Lost,
            Sign::Left => pilot.contact = Contact::Left,
            _ => return pilot.released = true,
        }
        self.stir();
    }

    fn stir(&mut self) {
        // A steady run of news must not put the listing off for ever.
        if self.stirred <= self.listed {
            self.stirred = self.now;
        }
        self.listing_pause = FIRST_LISTING_PAUSE;
    }

    pub fn of<'a>(&'a self, fleet: &'a Name) -> impl Iterator<Item = (JobId, &'a Pilot)> {
        self.pilots.iter().filter(move |(_, it)| it.fleet == *fleet).map(|(job, it)| (*job, it))
    }

    pub fn offers(&self) -> Vec<(Name, PilotShape, u32)> {
        self.fleets.iter().map(|(name, it)| (name.clone(), it.shape(), it.record.size)).collect()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn take_fates(&mut self) -> Vec<(JobId, Fate)> {
        std::mem::take(&mut self.fates)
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
