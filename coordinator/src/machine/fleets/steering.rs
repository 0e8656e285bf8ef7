//! One round of steering: the pilots that must go are cancelled, and each scheduler gets its next
//! call.

use super::calls::{self, Wanted};
use super::pilot::{Pilot, PilotChange, Presence};
use super::{Fleet, Fleets, Need, balance, standby};
use crate::machine::calls::{Call, PilotId};
use crate::machine::effects::Effect;
use crate::machine::news::PilotNews;
use scavenge_common::ids::Name;
use scavenge_common::text::harmless;
use scavenge_common::time::{brief, seconds};
use scavenge_deploy::types::{Delay, DelayKind, JobState};
use std::collections::BTreeMap;
use std::time::Duration;

/// A pilot that is hung or suspended for this long, plus a few leases, makes way for another.
const UNATTENDED_PATIENCE: Duration = seconds(300);

pub(super) fn steer(
    fleets: &mut Fleets,
    stopped: bool,
    needs: Vec<(Name, Need)>,
    exclude: Vec<String>,
) {
    let now = fleets.now;
    let mut needs = BTreeMap::from_iter(needs);
    for name in Vec::from_iter(fleets.registry.iter().map(|it| it.name().clone())) {
        fleets
            .registry
            .get_mut(&name)
            .into_iter()
            .for_each(|it| it.note_need(needs.remove(&name), now));
    }
    fleets.pilots.pass_time(now);
    replace_the_held(fleets);
    cancel_the_useless(fleets, stopped);
    for id in fleets.pilots.select(|id, pilot| {
        fleets.registry.get(&id.fleet).is_some_and(|it| is_too_small(it, pilot))
    }) {
        fleets.change(&id, PilotChange::Cancel);
    }
    let standby = if stopped { None } else { standby::fleet_for_it(fleets) };
    for (id, change) in standby::changes(fleets, standby.as_ref()) {
        fleets.change(&id, change);
    }
    let mut pilots = Vec::from_iter(fleets.registry.iter().map(|it| it.name().clone()));
    pilots.retain(|name| shed_surplus(fleets, name));
    make_calls(fleets, &Wanted { pilots, standby, exclude });
}

/// Cancels held pilots to make way for others. A task that gets each of its pilots held must not
/// bring the fleet to a stop.
fn replace_the_held(fleets: &mut Fleets) {
    let is_held = |it: &Delay| matches!(it.kind, DelayKind::Held | DelayKind::OutOfMemory);
    let is_meant =
        |it: &Pilot| it.is_pending() && !it.is_being_cancelled() && it.delay().is_some_and(is_held);
    for id in fleets.pilots.select(|_, pilot| is_meant(pilot)) {
        let Some((pilot, fleet)) = fleets.pilots.get(&id).zip(fleets.registry.get_mut(&id.fleet))
        else {
            continue;
        };
        if let Some(delay) = pilot.delay().filter(|_| !fleet.record.outdated.contains(&id.job)) {
            if !(delay.kind == DelayKind::OutOfMemory && fleet.note_too_small(pilot.memory())) {
                fleets.news.push((id.clone(), PilotNews::Held));
            }
            fleets.out.log(format!("pilot {} was held: {}", id.job, harmless(&delay.reason)));
            let story = format!("was held before it connected ({})", delay.reason);
            // A pilot's submission is forgotten once it has had a worker.
            match pilot.submitted() {
                None => fleet.held = Some((id.job, delay.clone())),
                submitted => fleet.note_never_connected(id.job, submitted, story, fleets.now),
            }
        }
        fleets.change(&id, PilotChange::Cancel);
    }
}

fn cancel_the_useless(fleets: &mut Fleets, stopped: bool) {
    let (patience, now, mut changes) =
        (UNATTENDED_PATIENCE + fleets.lease * 3, fleets.now, Vec::new());
    for (id, pilot) in fleets.pilots.iter() {
        let (is_hung, is_ending) =
            (pilot.unattended(now) > patience, *pilot.state() == JobState::Ending);
        let spoiled = pilot.delay().filter(|it| it.kind == DelayKind::Unstartable);
        let story = match spoiled {
            _ if pilot.is_released() => None,
            Some(delay) => Some(format!("could not start ({})", delay.reason)),
            None if is_hung && pilot.presence() == Presence::Never => {
                Some(format!("ran for {} without connecting", brief(patience)))
            }
            None => None,
        };
        let fleet = fleets.registry.get_mut(&id.fleet);
        // On a stop, a connected worker leaves by itself, after its tasks have saved.
        let is_unwanted = fleet.is_none()
            || (stopped && !matches!(pilot.presence(), Presence::Linked | Presence::Left));
        if let Some((fleet, story)) = fleet.zip(story) {
            fleet.note_never_connected(
                id.job,
                pilot.submitted(),
                format!("{story}, and was cancelled"),
                now,
            );
        }
        // An epilog can keep a job in Slurm's queue for hours after its worker has gone.
        let is_lingering = is_ending && pilot.unattended(now) > fleets.lease;
        let is_broken = spoiled.is_some() || is_hung;
        if is_lingering || is_broken {
            changes.push((id.clone(), PilotChange::Release));
        }
        if (is_unwanted || is_broken) && !pilot.is_being_cancelled() && !is_ending {
            changes.push((id.clone(), PilotChange::Cancel));
        }
    }
    changes.into_iter().for_each(|(id, change)| fleets.change(&id, change));
}

/// Whether a pending pilot could run none of the waiting tasks, and should make way for a larger
/// one.
fn is_too_small(fleet: &Fleet, pilot: &Pilot) -> bool {
    // What an earlier coordinator ordered is not known.
    let memory = pilot.submitted().and(pilot.memory().or(fleet.shape().capacity.memory));
    let least = fleet.need.least_memory.max(fleet.memory_floor.unwrap_or(0));
    fleet.wants_pilots()
        && memory.is_some_and(|it| it < least)
        && pilot.is_pending()
        && !pilot.is_being_cancelled()
}

/// Cancels or drains the fleet's surplus pilots. Returns whether the fleet may have another pilot.
fn shed_surplus(fleets: &mut Fleets, name: &Name) -> bool {
    let Some(fleet) = fleets.registry.get_mut(name) else { return false };
    let balance = balance::of(fleet, &fleets.pilots, fleets.now);
    fleet.surplus_since = balance.surplus_since;
    for (job, change) in balance.changes {
        fleets.change(&PilotId { fleet: name.clone(), job }, change);
    }
    balance.may_grow
}

fn make_calls(fleets: &mut Fleets, wanted: &Wanted) {
    for site in calls::sites(fleets) {
        if fleets.schedulers.at(&site).call.is_some() {
            continue;
        }
        let Some(call) = calls::next(fleets, &site, wanted) else { continue };
        if let Call::Cancel { fleet, jobs, .. } = &call {
            for &job in jobs {
                fleets.change(&PilotId { fleet: fleet.clone(), job }, PilotChange::CancelSent);
            }
        }
        fleets.schedulers.at(&site).call = Some(call.clone());
        fleets.out.push(Effect::Call(site, call));
    }
}
