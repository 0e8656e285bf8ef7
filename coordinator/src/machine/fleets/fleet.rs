//! One fleet: what is wanted of it, and what holds it back.

use crate::machine::format::FleetRecord;
use scavenge_common::fleet::PilotShape;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::protocol::worker::gathering_time;
use scavenge_common::seats::Needs;
use scavenge_common::time::{Timestamp, doubled, seconds};
use scavenge_deploy::types::{Delay, Refusal};
use std::time::Duration;

/// Needs flicker as tasks change seats, so each counts for this long.
const PATIENCE: Duration = seconds(2);

pub struct Fleet {
    pub record: FleetRecord,
    pub setback: Option<Setback>,
    /// Why the fleet submits no standby for a while. This holds back no other pilot.
    pub standby_setback: Option<Setback>,
    /// The last of the fleet's pilots that was held while it ran, and why.
    pub held: Option<(JobId, Delay)>,
    /// The least memory to order, in MiB, since a pilot was held for using more than it had.
    pub memory_floor: Option<u32>,
    pub(super) need: Need,
    /// The scheduler has shown that a pilot gets no more memory than this.
    memory_cap: u32,
    /// Since when the fleet has had more pilots coming than work for them.
    pub(super) surplus_since: Option<Timestamp>,
    /// When the fleet last had work to start, or a pilot at work.
    was_busy: Timestamp,
    /// When work last depended on the fleet.
    was_relied_on: Timestamp,
}

/// What the pool's work asks of one fleet.
#[derive(Default)]
pub struct Need {
    /// The memory to order for each pilot that could be used beyond those that are working, the
    /// largest first. `None` is the fleet's usual.
    pub sizes: Vec<Option<u32>>,
    /// The memory to order for the smaller tasks.
    pub small_size: Option<u32>,
    /// A pilot with less memory than this, in MiB, is of no use.
    pub least_memory: u32,
    /// How many pilots must run together for the largest gang.
    pub at_once: u32,
    /// The shortest pilot lifetime that is of use to all of the work, if it is known.
    pub shortest: Option<Duration>,
    /// One of the fleet's pilots has tasks, and has not been warned.
    pub is_at_work: bool,
    /// Work that the fleet may run goes on with no help from the user, now or later.
    pub is_relied_on: bool,
    pub has_short_tasks: bool,
}

/// Why a fleet submits nothing for a while.
pub struct Setback {
    pub cause: Cause,
    /// How many setbacks there have been in a row.
    pub count: u32,
    pub since: Timestamp,
    pub until: Timestamp,
}

pub enum Cause {
    Refused(Refusal),
    /// A pilot ended before its worker connected.
    NeverConnected {
        job: JobId,
        story: String,
    },
    /// The scheduler started too few pilots at once for a gang. Another alone would only sit idle
    /// again.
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
            held: None,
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
    pub fn primary(&self) -> &Name {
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

    /// The most memory that a pilot can be ordered with, in MiB. `None` if pilots cannot be ordered
    /// larger.
    pub fn most_memory(&self) -> Option<u32> {
        self.record.spec.most_memory.map(|most| most.min(self.memory_cap))
    }

    /// The memory to order for tasks with these needs. `None` if the usual will do, or has to.
    pub fn memory_for(&self, needs: Needs) -> Option<u32> {
        self.shape().memory_for(needs, self.most_memory()?)
    }

    /// The shape of a pilot which is ordered for tasks with these needs.
    pub fn shape_for(&self, needs: Needs) -> PilotShape {
        let mut shape = self.shape();
        shape.capacity.memory = self.memory_for(needs).or(shape.capacity.memory);
        shape
    }

    /// Whether a pilot that started now would be welcome.
    pub(super) fn wants_a_pilot_now(&self, now: Timestamp) -> bool {
        let rests = |it: &Setback| it.cause.refusal().is_none() && now < it.until;
        self.wants_pilots() && !self.setback.as_ref().is_some_and(rests)
    }

    pub(super) fn is_busy(&self, now: Timestamp) -> bool {
        now.since(self.was_busy) < PATIENCE
    }

    pub(super) fn is_relied_on(&self, now: Timestamp) -> bool {
        now.since(self.was_relied_on) < PATIENCE
    }

    /// The scheduler's refusals of the fleet's pilots and of its standby.
    pub(super) fn refusals(&self) -> impl Iterator<Item = &Refusal> {
        self.setback.iter().chain(&self.standby_setback).filter_map(|it| it.cause.refusal())
    }

    pub(super) fn refusal(&self) -> Option<&Refusal> {
        self.setback.as_ref()?.cause.refusal()
    }

    /// Whether one more job would only be rejected, or end at its start.
    pub(super) fn is_failing(&self) -> bool {
        match self.setback.as_ref().map(|it| &it.cause) {
            Some(Cause::NeverConnected { .. }) => !self.need.is_at_work,
            cause => matches!(cause, Some(Cause::Refused(Refusal::Rejected(_)))),
        }
    }

    /// With no new `need`, the last one still holds.
    pub(super) fn note_need(&mut self, need: Option<Need>, now: Timestamp) {
        if let Some(need) = need {
            self.need = need;
        }
        if self.wants_a_pilot_now(now) || self.need.is_at_work {
            self.was_busy = now;
        }
        if self.need.is_relied_on {
            self.was_relied_on = now;
        }
    }

    /// Learns from a pilot that has connected, and was `ordered` with that memory. Returns whether
    /// the fleet's record has changed.
    pub(super) fn note_working_pilot(
        &mut self,
        mut shape: PilotShape,
        ordered: Option<u32>,
    ) -> bool {
        self.setback.take_if(|setback| setback.cause.refusal().is_none());
        // Where pilots differ, no one pilot's capacity speaks for the others.
        if self.record.spec.pilots_differ {
            shape.capacity = self.shape().capacity;
        }
        let granted = shape.capacity.memory;
        if let Some(granted) = granted.filter(|_| ordered > granted) {
            self.memory_cap = granted;
        }
        // Some pilots are ordered larger, so the smallest shows what is usual.
        shape.capacity.memory = granted.into_iter().chain(self.shape().capacity.memory).min();
        // A pilot that started slowly, or was given less, does not speak for the others.
        let asked = self.record.spec.shape.lifetime.map(|asked| asked * 19 / 20);
        shape.lifetime = shape.lifetime.max(asked);
        if let Some(seen) = self.record.seen {
            shape.capacity.gpus = shape.capacity.gpus.max(seen.capacity.gpus);
            shape.capacity.cpus = shape.capacity.cpus.max(seen.capacity.cpus);
            shape.lifetime = shape.lifetime.zip(seen.lifetime).map(|(new, old)| new.max(old));
        }
        self.record.seen.replace(shape) != Some(shape)
    }

    /// Lowers the memory cap, as a QOS, or what a node keeps for itself, allows less than this
    /// `memory`.
    pub(super) fn note_too_large(&mut self, memory: u32) {
        self.memory_cap = memory - memory.div_ceil(8);
    }

    /// Raises the memory floor, as a pilot that was `ordered` with that memory was held for using
    /// more. Returns whether the next pilot gets more.
    pub(super) fn note_too_small(&mut self, ordered: Option<u32>) -> bool {
        let had = ordered.or(self.shape().capacity.memory);
        let next = had.zip(self.most_memory()).map(|(had, most)| had.saturating_mul(2).min(most));
        self.memory_floor = self.memory_floor.max(next);
        next > had
    }

    /// Sets the fleet back for a pilot that never connected. Pilots that were `submitted` together
    /// count as one try.
    pub(super) fn note_never_connected(
        &mut self,
        job: JobId,
        submitted: Option<Timestamp>,
        story: String,
        now: Timestamp,
    ) {
        if self.setback.as_ref().is_none_or(|setback| submitted > Some(setback.since)) {
            self.set_back(Cause::NeverConnected { job, story }, now);
        }
    }

    pub(super) fn set_back(&mut self, cause: Cause, now: Timestamp) {
        self.setback = Some(self.next_setback(self.setback.as_ref(), cause, now));
    }

    pub(super) fn set_standby_back(&mut self, refusal: Refusal, now: Timestamp) {
        let (earlier, cause) = (self.standby_setback.as_ref(), Cause::Refused(refusal));
        self.standby_setback = Some(self.next_setback(earlier, cause, now));
    }

    pub(super) fn setbacks(&mut self) -> impl Iterator<Item = &mut Setback> {
        self.setback.iter_mut().chain(&mut self.standby_setback)
    }

    /// The setback that follows `earlier`.
    fn next_setback(&self, earlier: Option<&Setback>, cause: Cause, now: Timestamp) -> Setback {
        let count = earlier.map_or(1, |earlier| earlier.count + 1);
        let pause = match cause {
            Cause::TooFewForGang => gathering_time(self.record.spec.idle_exit),
            Cause::Refused(Refusal::Unanswered(_)) => doubled(seconds(5), count, seconds(60)),
            _ => doubled(seconds(5), count, seconds(300)),
        };
        Setback { cause, count, since: now, until: now + pause }
    }
}
