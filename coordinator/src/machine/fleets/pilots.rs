//! The pilots of all fleets, and those that have lately ended.

use super::pilot::{Pilot, PilotChange, Presence};
use crate::machine::calls::PilotId;
use crate::machine::news::PilotNews;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::time::Timestamp;
use scavenge_deploy::types::JobEnd;
use std::collections::{BTreeMap, VecDeque};

/// How many logs of ended pilots are kept. Shared file systems count files, and a month of
/// evictions is many pilots.
pub(super) const LOGS_KEPT: usize = 100;

/// Owns every pilot, and never lends one out mutably.
#[derive(Default)]
pub struct Pilots {
    live: BTreeMap<PilotId, Pilot>,
    /// The pilots that ended before they connected, with when each was submitted, until their logs
    /// are read.
    never_connected: BTreeMap<PilotId, Timestamp>,
    /// The ended pilots whose logs are still kept.
    ended: VecDeque<PilotId>,
}

impl Pilots {
    pub(super) fn get(&self, id: &PilotId) -> Option<&Pilot> {
        self.live.get(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&PilotId, &Pilot)> {
        self.live.iter()
    }

    pub(super) fn select(&self, is_meant: impl Fn(&PilotId, &Pilot) -> bool) -> Vec<PilotId> {
        self.iter().filter(|(id, pilot)| is_meant(id, pilot)).map(|(id, _)| id.clone()).collect()
    }

    /// The pilots of all fleets, without standbys.
    pub fn members(&self) -> impl Iterator<Item = &Pilot> {
        self.live.values().filter(|pilot| !pilot.is_standby())
    }

    /// The pilots of one fleet, without its standby.
    pub fn of<'a>(&'a self, fleet: &'a Name) -> impl Iterator<Item = (JobId, &'a Pilot)> {
        self.with_standbys_of(fleet).filter(|(_, pilot)| !pilot.is_standby())
    }

    pub(super) fn with_standbys_of<'a>(
        &'a self,
        fleet: &'a Name,
    ) -> impl DoubleEndedIterator<Item = (JobId, &'a Pilot)> {
        let [first, last] =
            [0, u64::MAX].map(|job| PilotId { fleet: fleet.clone(), job: JobId(job) });
        self.live.range(first..=last).map(|(id, pilot)| (id.job, pilot))
    }

    pub fn standby_of(&self, fleet: &Name) -> Option<JobId> {
        let mut all = self.with_standbys_of(fleet);
        all.find(|(_, pilot)| pilot.is_standby() && !pilot.is_being_cancelled()).map(|it| it.0)
    }

    pub(super) fn has_ended(&self, id: &PilotId) -> bool {
        self.ended.contains(id)
    }

    pub(super) fn with_unread_logs(&self) -> impl Iterator<Item = &PilotId> {
        self.never_connected.keys()
    }

    /// Adds a job that has been submitted at that time, unless it is known.
    pub(super) fn expect(&mut self, id: &PilotId, since: Timestamp, now: Timestamp) {
        self.live.entry(id.clone()).or_insert_with(|| Pilot::expected(since, now));
    }

    /// Adds a job whose worker is about to connect, unless it is known.
    pub(super) fn add_running(&mut self, id: &PilotId, now: Timestamp) {
        self.live.entry(id.clone()).or_insert_with(|| Pilot::running(Presence::Never, now));
    }

    /// Adds a job whose worker an earlier coordinator knew.
    pub(super) fn restore(&mut self, id: PilotId, now: Timestamp) {
        self.live.insert(id, Pilot::running(Presence::Silent, now));
    }

    pub(super) fn change(
        &mut self,
        id: &PilotId,
        change: PilotChange,
        now: Timestamp,
    ) -> Vec<PilotNews> {
        self.live.get_mut(id).map(|pilot| pilot.apply(change, now)).unwrap_or_default()
    }

    pub(super) fn pass_time(&mut self, now: Timestamp) {
        self.live.values_mut().for_each(|pilot| _ = pilot.apply(PilotChange::TimePassed, now));
    }

    /// Ends a pilot. Returns the oldest ended pilot if its log is now one too many.
    pub(super) fn end(&mut self, id: PilotId, end: JobEnd) -> Option<PilotId> {
        let pilot = self.live.remove(&id)?;
        let by_itself = matches!(end, JobEnd::Exited | JobEnd::TimeLimit) && !pilot.is_released();
        // A pilot found after a restart may have had a worker that left under the last coordinator.
        if let Some(submitted) =
            pilot.submitted().filter(|_| by_itself && pilot.presence() == Presence::Never)
        {
            self.never_connected.insert(id.clone(), submitted);
        }
        if end != JobEnd::Unreachable {
            self.ended.push_back(id);
        }
        if self.ended.len() > LOGS_KEPT { self.ended.pop_front() } else { None }
    }

    /// Returns when the pilot was submitted, if its log was still wanted.
    pub(super) fn note_log_read(&mut self, id: &PilotId) -> Option<Timestamp> {
        self.never_connected.remove(id)
    }
}
