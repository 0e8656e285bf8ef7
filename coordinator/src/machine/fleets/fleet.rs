//! One fleet: what is wanted of it, and what holds it back.

use crate::machine::format::FleetRecord;
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::protocol::worker::gathering_time;
use scavenge_common::time::{Timestamp, doubled, seconds};
use scavenge_deploy::types::{Delay, Refusal};
use std::time::Duration;

pub struct Fleet {
    pub record: FleetRecord,
    pub setback: Option<Setback>,
    /// This holds back no other pilot.
    pub standby_setback: Option<Setback>,
    /// The last of its pilots that was held while it ran, and why.
    pub ousted: Option<(JobId, Delay)>,
    /// What its pilots are ordered with at least, since one was held for using more than it had.
    pub memory_floor: Option<u32>,
    pub(super) need: Need,
    /// The scheduler has shown that a pilot gets no more memory than this.
    pub(super) memory_cap: u32,
    /// It has had more pending pilots than work since then.
    pub(super) surplus_since: Option<Timestamp>,
    /// When it last had work to start, or a pilot at work.
    pub(super) was_busy: Timestamp,
    /// When work last depended on it.
    pub(super) was_relied_on: Timestamp,
}

/// What the pool's work asks of one fleet.
#[derive(Default)]
pub struct Need {
    /// The memory to order for each pilot that could be used beyond those that are working, the
    /// largest first. `None` is the fleet's usual.
    pub sizes: Vec<Option<u32>>,
    /// The memory to order for the smaller tasks.
    pub modest_size: Option<u32>,
    /// A pilot with less is of no use.
    pub least_memory: u32,
    /// How many must run together for its largest gang.
    pub at_once: u32,
    /// The least lifetime that is of use to all of that work, if it is known.
    pub shortest: Option<Duration>,
    /// Its pilots have tasks, and no warning.
    pub is_at_work: bool,
    /// Work that it may run goes on by itself, now or later.
    pub is_relied_on: bool,
    pub has_short_tasks: bool,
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
    /// The scheduler started too few at once for a gang. Another alone would only sit idle again.
    TooFewForGang,
}

impl Cause {
    pub(super) fn refusal(&self) -> Option<&Refusal> {
        if let Self::Refused(refusal) = self { Some(refusal) } else { None }
    }
}

impl Fleet {
    pub(super) fn new(record: FleetRecord) -> Self {
        let (setback, standby_setback, need, surplus_since) = Default::default();
        let (was_busy, was_relied_on) = (Timestamp(0), Timestamp(0));
        let memory_cap = u32::MAX;
        Self {
            record,
            setback,
            standby_setback,
            ousted: None,
            memory_floor: None,
            need,
            memory_cap,
            surplus_since,
            was_busy,
            was_relied_on,
        }
    }

    pub fn name(&self) -> &Name {
        &self.record.name
    }

    /// The fleet that batches name to run on this one.
    pub fn principal(&self) -> &Name {
        self.record.fallback_of.as_ref().unwrap_or(&self.record.name)
    }

    pub fn is_a_fallback(&self) -> bool {
        self.record.fallback_of.is_some()
    }

    pub fn shape(&self) -> PilotShape {
        self.record.seen.unwrap_or(self.record.spec.shape)
    }

    pub fn wants_pilots(&self) -> bool {
        !self.need.sizes.is_empty()
    }

    pub(super) fn refusal(&self) -> Option<&Refusal> {
        self.setback.as_ref()?.cause.refusal()
    }

    /// Whether one more job would only be rejected, or die at its start.
    pub(super) fn is_failing(&self) -> bool {
        match self.setback.as_ref().map(|it| &it.cause) {
            Some(Cause::Stillborn { .. }) => !self.need.is_at_work,
            cause => matches!(cause, Some(Cause::Refused(Refusal::Rejected(_)))),
        }
    }

    /// The one that follows `earlier`.
    pub(super) fn next_setback(
        &self,
        earlier: Option<&Setback>,
        cause: Cause,
        now: Timestamp,
    ) -> Setback {
        let count = earlier.map_or(1, |earlier| earlier.count + 1);
        let pause = match cause {
            Cause::TooFewForGang => gathering_time(self.record.spec.idle_exit),
            Cause::Refused(Refusal::Unanswered(_)) => doubled(seconds(5), count, seconds(60)),
            _ => doubled(seconds(5), count, seconds(300)),
        };
        Setback { cause, count, since: now, until: now + pause }
    }
}
