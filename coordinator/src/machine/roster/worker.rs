//! What is known of one worker.

use scavenge_common::ids::{AttemptId, BatchId};
use scavenge_common::protocol::activity::Activity;
use scavenge_common::protocol::worker::Yielded;
use scavenge_common::protocol::worker::{Revision, WorkerInfo};
use scavenge_common::seats::{DeviceSet, Seat};
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::Eviction;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A process that is stuck for longer than this may well be stuck for good.
const RETIRED_SEATS_AWAITED: Duration = seconds(600);

pub struct Worker {
    pub info: WorkerInfo,
    pub heard: Timestamp,
    /// The worker is connected and answering, so it can be given tasks.
    pub linked: bool,
    /// The worker has said that it starts nothing more.
    pub(super) warned: bool,
    pub(super) draining: bool,
    pub(super) suspended: bool,
    pub ends: Option<Timestamp>,
    /// The attempts that the worker holds.
    pub attempts: BTreeSet<AttemptId>,
    /// The held attempts that have a seat, and have not vacated it.
    pub seats: BTreeMap<AttemptId, Seat>,
    /// The held attempts that were sent ahead, and are not known to have started.
    pub spares: BTreeSet<AttemptId>,
    /// The seats that the worker has put out of use, each with the attempt whose processes will not
    /// die.
    pub retired: Vec<(AttemptId, Seat)>,
    pub(super) last_retirement: Option<Timestamp>,
    /// The GPUs that the worker leaves to other processes for now.
    pub yielded: DeviceSet,
    pub owners: Yielded,
    /// What each attempt was doing at the last heartbeat.
    pub activity: BTreeMap<AttemptId, Activity>,
    pub preparing: Vec<BatchId>,
    /// The revision of each batch's spec that the worker has been sent.
    pub(super) specs: BTreeMap<BatchId, Revision>,
    /// Why the worker was given up, while it awaits a last read of the inbox.
    pub gone: Option<Eviction>,
}

impl Worker {
    pub(super) fn new(info: WorkerInfo, now: Timestamp) -> Self {
        Self {
            info,
            heard: now,
            linked: false,
            warned: false,
            draining: false,
            suspended: false,
            ends: None,
            attempts: BTreeSet::new(),
            seats: BTreeMap::new(),
            spares: BTreeSet::new(),
            retired: Vec::new(),
            last_retirement: None,
            yielded: DeviceSet::default(),
            owners: Yielded::new(),
            activity: BTreeMap::new(),
            preparing: Vec::new(),
            specs: BTreeMap::new(),
            gone: None,
        }
    }

    /// Notes when the worker will end, and returns whether that is later than was thought. A
    /// heartbeat's time on the way makes it seem a little later, which is ignored.
    pub(super) fn note_end(&mut self, end: Option<Timestamp>) -> bool {
        let gain = end.zip(self.ends).map_or(Duration::ZERO, |(new, old)| new.since(old));
        let is_later = gain > seconds(1);
        if gain.is_zero() || is_later {
            self.ends = end;
        }
        is_later
    }

    pub fn retired_seats(&self) -> impl Iterator<Item = Seat> {
        self.retired.iter().map(|(_, seat)| *seat)
    }

    /// Whether the worker's retired seats are still worth waiting for.
    pub fn may_regain_seats(&self, now: Timestamp) -> bool {
        self.last_retirement.is_some_and(|time| now.since(time) < RETIRED_SEATS_AWAITED)
    }

    /// The attempts that are in their seats. An assignment can cross with the news that a spare has
    /// taken its seat, and one of the two then waits on the worker.
    pub fn seated(&self) -> Vec<AttemptId> {
        let (mut seated, mut taken) = (Vec::new(), Vec::new());
        for (attempt, seat) in &self.seats {
            if self.info.capacity.admits(*seat, &taken) {
                seated.push(*attempt);
                taken.push(*seat);
            }
        }
        seated
    }

    pub fn takes_tasks(&self) -> bool {
        self.linked && !self.warned && !self.draining
    }

    pub fn is_warned(&self) -> bool {
        self.warned
    }

    /// Whether the worker has yet to learn that it should finish what it holds, and leave.
    pub fn must_drain(&self) -> bool {
        self.draining && !self.warned
    }

    /// The kind of eviction that best explains the worker's silence.
    pub fn silence(&self, now: Timestamp) -> Eviction {
        if self.ends.is_some_and(|end| end <= now && end <= self.heard + seconds(30)) {
            Eviction::TimeLimit
        } else if self.warned || self.suspended {
            Eviction::Preempted
        } else {
            Eviction::Lost
        }
    }
}
