//! The one pending job that restarts the pool if the coordinator and every pilot die.
//!
//! It is a pilot that the scheduler starts only once its fleet has no other. While its fleet has
//! nothing to do yet, it also has a start time, which a live coordinator keeps putting off. When
//! the fleet's last pilot is to be replaced, the standby is called up for that, as it would start
//! anyway.

use super::Fleets;
use super::fleet::{Cause, Fleet};
use super::pilot::{Pilot, PilotChange, Presence, Role};
use super::pilots::Pilots;
use crate::machine::calls::{Call, PilotId};
use scavenge_common::ids::{JobId, Name};
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::scheduler::allows_a_standby;
use scavenge_deploy::types::Refusal;
use std::time::Duration;

/// The fleet that is to have a standby. A busy one holds its standby back at no cost in calls.
pub(super) fn fleet_for_it(Fleets { registry, pilots, now, .. }: &Fleets) -> Option<Name> {
    let preference = |it: &&Fleet| {
        let has_one = pilots.standby_of(it.name()).is_some();
        (!it.is_failing(), it.is_busy(*now), has_one, !it.is_a_fallback())
    };
    Some(registry.iter().filter(|it| may_have_it(it, *now)).max_by_key(preference)?.name().clone())
}

/// The standbys to call up or to cancel, if the `chosen` fleet is to have one.
pub(super) fn changes(fleets: &Fleets, chosen: Option<&Name>) -> Vec<(PilotId, PilotChange)> {
    let Fleets { registry, pilots, now, .. } = fleets;
    let standbys = pilots.select(|_, it| it.is_standby() && !it.is_being_cancelled());
    // Another fleet's standby serves until the chosen fleet has its own.
    let is_of_use = |id: &&PilotId| {
        chosen.is_some() && registry.get(&id.fleet).is_some_and(|it| may_have_it(it, *now))
    };
    let kept =
        standbys.iter().filter(is_of_use).min_by_key(|id| Some(&id.fleet) != chosen).cloned();
    let mut called_up: Vec<Name> = Vec::new();
    let change = |id: PilotId| {
        // A standby that is called up counts as a pilot ahead of the next standby.
        let is_behind = has_a_pilot_ahead(pilots, &id.fleet, id.job)
            || (called_up.contains(&id.fleet) && waits(pilots, &id));
        let is_due = |fleet: &Fleet| {
            fleet.wants_a_pilot_now(*now) && (!is_behind || needs_every_place(pilots, fleet))
        };
        if registry.get(&id.fleet).is_some_and(is_due) {
            called_up.push(id.fleet.clone());
            return Some((id, PilotChange::CallUp));
        }
        (Some(&id) != kept.as_ref()).then_some((id, PilotChange::Cancel))
    };
    standbys.into_iter().filter_map(change).collect()
}

/// If the fleet lacks a standby and may submit one: for how long the standby must not start.
pub(super) fn to_submit(fleets: &Fleets, fleet: &Fleet) -> Option<Duration> {
    let (Fleets { pilots, now, .. }, name) = (fleets, fleet.name());
    let is_set_back = fleet.standby_setback.as_ref().is_some_and(|it| *now < it.until);
    let is_barred = is_set_back || fleet.is_failing() || needs_every_place(pilots, fleet);
    if pilots.standby_of(name).is_some() || is_barred || !fleet.need.is_relied_on {
        None
    } else if fleet.wants_a_pilot_now(*now) || fleet.need.is_at_work {
        has_a_pilot_ahead(pilots, name, JobId(u64::MAX)).then_some(Duration::ZERO)
    } else {
        Some(term(fleets.lease))
    }
}

/// What the scheduler has to be told of this pilot, if it is or was a standby.
pub(super) fn holding_back(fleets: &Fleets, id: &PilotId, pilot: &Pilot) -> Option<Call> {
    let (fleet, now, term) = (fleets.registry.get(&id.fleet)?, fleets.now, term(fleets.lease));
    let time = match pilot.role() {
        _ if !pilot.is_pending() || pilot.is_being_cancelled() => return None,
        Role::Member | Role::Released => return None,
        Role::CalledUp => None,
        Role::Standby { until, .. } => {
            let is_held =
                fleet.is_busy(now) && has_a_pilot_ahead(&fleets.pilots, &id.fleet, id.job);
            if is_held || !fleet.need.is_relied_on || until.since(now) > term / 3 {
                return None;
            }
            Some(term)
        }
    };
    Some(Call::HoldBack(id.clone(), time))
}

/// Whether the fleet's running pilots have taken the place in the queue that its standby needs.
pub(super) fn is_crowded_out(pilots: &Pilots, fleet: &Fleet, now: Timestamp) -> bool {
    let cause = fleet.standby_setback.as_ref().filter(|it| now < it.until).map(|it| &it.cause);
    let is_working = |pilot: &Pilot| pilot.presence() == Presence::Linked && !pilot.is_released();
    matches!(cause, Some(Cause::Refused(Refusal::AtLimit(_))))
        && pilots.with_standbys_of(fleet.name()).count() > fleet.need.at_once.max(1) as usize
        && !pilots.iter().any(|(_, pilot)| pilot.is_standby())
        && pilots.with_standbys_of(fleet.name()).all(|(_, pilot)| is_working(pilot))
}

fn may_have_it(fleet: &Fleet, now: Timestamp) -> bool {
    allows_a_standby(&fleet.record.spec)
        && fleet.record.size > 0
        && fleet.is_relied_on(now)
        && (fleet.is_busy(now) || !fleet.is_a_fallback())
}

/// Whether a submit limit keeps a gang from gathering, which matters more than a standby.
fn needs_every_place(pilots: &Pilots, fleet: &Fleet) -> bool {
    let members = pilots.of(fleet.name()).filter(|(_, pilot)| !pilot.is_released()).count();
    matches!(fleet.refusal(), Some(Refusal::AtLimit(_))) && members < fleet.need.at_once as usize
}

/// Whether a pilot that counts keeps a standby with this id from starting.
fn has_a_pilot_ahead(pilots: &Pilots, fleet: &Name, standby: JobId) -> bool {
    let counts = |it: &Pilot| {
        !it.is_released() && !it.is_being_cancelled() && it.presence() != Presence::Left
    };
    waits(pilots, &PilotId { fleet: fleet.clone(), job: standby })
        && pilots
            .of(fleet)
            .any(|(job, pilot)| counts(pilot) && (job < standby || !pilot.is_pending()))
}

/// Whether a standby with this id would wait for its fleet's other pilots.
fn waits(pilots: &Pilots, id: &PilotId) -> bool {
    !matches!(pilots.get(id).map(Pilot::role), Some(Role::Standby { waits: false, .. }))
}

/// How long a standby is put off at a time. With the delay of healing and a lease, that must stay
/// within two leases.
fn term(lease: Duration) -> Duration {
    (lease * 3 / 4).clamp(seconds(6), seconds(45))
}
