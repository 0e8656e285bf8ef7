//! The one pending job that restarts the pool if the coordinator and every pilot die.
//!
//! It is a pilot that the scheduler starts only once its fleet has no other. While its fleet has
//! nothing to do yet, it also has a start time, which a live coordinator keeps putting off. When
//! the fleet's last pilot is to be replaced, the standby is called up for that, as it would start
//! anyway.

use super::Fleets;
use super::fleet::{Cause, Fleet, Setback};
use super::pilot::{Cancel, Pilot, Presence, Role};
use crate::machine::calls::{Call, PilotId};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::time::seconds;
use scavenge_deploy::scheduler::allows_a_standby;
use scavenge_deploy::types::Refusal;
use std::time::Duration;

/// Needs flicker as tasks change seats.
const PATIENCE: Duration = seconds(2);

impl Fleets {
    pub fn standby_of(&self, fleet: &Name) -> Option<JobId> {
        let mut all = self.all_of(fleet);
        all.find(|(_, pilot)| pilot.is_standby() && !pilot.is_being_cancelled()).map(|it| it.0)
    }

    /// Calls up or cancels standbys. Returns the fleet that is to have one.
    pub(super) fn tend_standbys(&mut self, stopped: bool) -> Option<Name> {
        let guardian = if stopped { None } else { self.guardian() };
        let standbys =
            self.pilots.iter().filter(|(_, it)| it.is_standby() && !it.is_being_cancelled());
        let standbys = Vec::from_iter(standbys.map(|(id, _)| id.clone()));
        // Another fleet's serves until the guardian has its own.
        let is_of_use = |id: &&PilotId| {
            guardian.is_some() && self.get(&id.fleet).is_some_and(|it| self.may_guard(it))
        };
        let useful = standbys.iter().filter(is_of_use);
        let kept = useful.min_by_key(|id| Some(&id.fleet) != guardian.as_ref()).cloned();
        for id in standbys {
            let is_due = self.get(&id.fleet).is_some_and(|fleet| {
                self.is_eager(fleet)
                    && (!self.has_a_pilot_ahead(&id.fleet, id.job) || self.needs_every_place(fleet))
            });
            let Some(pilot) = self.pilots.get_mut(&id) else { continue };
            if is_due {
                pilot.role = Role::CalledUp;
            } else if Some(id) != kept {
                pilot.cancel = Cancel::Due;
            }
        }
        guardian
    }

    /// A busy fleet holds its standby back at no cost in calls.
    fn guardian(&self) -> Option<Name> {
        let merit = |it: &&Fleet| {
            let has_one = self.standby_of(it.name()).is_some();
            (!it.is_failing(), self.is_busy(it), has_one, !it.is_a_fallback())
        };
        Some(self.iter().filter(|it| self.may_guard(it)).max_by_key(merit)?.name().clone())
    }

    fn may_guard(&self, fleet: &Fleet) -> bool {
        allows_a_standby(&fleet.record.spec)
            && fleet.record.size > 0
            && self.now.since(fleet.was_relied_on) < PATIENCE
            && (self.is_busy(fleet) || !fleet.is_a_fallback())
    }

    /// Whether a submit limit keeps a gang from gathering, which matters more than a standby.
    fn needs_every_place(&self, fleet: &Fleet) -> bool {
        let members = self.of(fleet.name()).filter(|(_, pilot)| !pilot.released).count();
        matches!(fleet.refusal(), Some(Refusal::AtLimit(_)))
            && members < fleet.need.at_once as usize
    }

    /// Whether a pilot that started now would be welcome.
    pub(super) fn is_eager(&self, fleet: &Fleet) -> bool {
        let rests = |it: &Setback| it.cause.refusal().is_none() && self.now < it.until;
        fleet.wants_pilots() && !fleet.setback.as_ref().is_some_and(rests)
    }

    fn is_busy(&self, fleet: &Fleet) -> bool {
        self.now.since(fleet.was_busy) < PATIENCE
    }

    /// Whether a pilot that counts keeps a standby with this id from starting.
    fn has_a_pilot_ahead(&self, fleet: &Name, standby: JobId) -> bool {
        let counts =
            |it: &Pilot| !it.released && it.cancel == Cancel::No && it.presence != Presence::Left;
        let id = PilotId { fleet: fleet.clone(), job: standby };
        !self.pilots.get(&id).is_some_and(|it| it.is_unbound)
            && self
                .of(fleet)
                .any(|(job, pilot)| counts(pilot) && (job < standby || !pilot.is_pending()))
    }

    /// With the heal's delay and a lease, it must stay within two leases.
    fn term(&self) -> Duration {
        (self.lease * 3 / 4).clamp(seconds(6), seconds(45))
    }

    /// If the fleet lacks a standby and may submit one: for how long that must not start.
    pub(super) fn standby_to_submit(&self, name: &Name) -> Option<Duration> {
        let fleet = self.get(name)?;
        let is_set_back = fleet.standby_setback.as_ref().is_some_and(|it| self.now < it.until);
        let is_barred = is_set_back || fleet.is_failing() || self.needs_every_place(fleet);
        if self.standby_of(name).is_some() || is_barred || !fleet.need.is_relied_on {
            None
        } else if self.is_eager(fleet) || fleet.need.is_at_work {
            self.has_a_pilot_ahead(name, JobId(u64::MAX)).then_some(Duration::ZERO)
        } else {
            Some(self.term())
        }
    }

    /// What the scheduler has to be told of this pilot, if it is or was a standby.
    pub(super) fn holding_back(&self, id: &PilotId, pilot: &Pilot) -> Option<Call> {
        let fleet = self.get(&id.fleet)?;
        let time = match pilot.role {
            _ if !pilot.is_pending() || pilot.is_being_cancelled() => return None,
            Role::Member => return None,
            Role::CalledUp => None,
            Role::Standby(until) => {
                let is_held = self.is_busy(fleet) && self.has_a_pilot_ahead(&id.fleet, id.job);
                if is_held || !fleet.need.is_relied_on || until.since(self.now) > self.term() / 3 {
                    return None;
                }
                Some(self.term())
            }
        };
        Some(Call::HoldBack(id.clone(), time))
    }

    /// Whether the fleet's running pilots have taken the place in the queue that its standby needs.
    pub(super) fn crowds_out_its_standby(&self, fleet: &Fleet) -> bool {
        let setback = fleet.standby_setback.as_ref().filter(|it| self.now < it.until);
        let cause = setback.map(|it| &it.cause);
        let is_working = |pilot: &Pilot| pilot.presence == Presence::Linked && !pilot.released;
        matches!(cause, Some(Cause::Refused(Refusal::AtLimit(_))))
            && self.all_of(fleet.name()).count() > fleet.need.at_once.max(1) as usize
            && !self.pilots.values().any(Pilot::is_standby)
            && self.all_of(fleet.name()).all(|(_, pilot)| is_working(pilot))
    }
}
