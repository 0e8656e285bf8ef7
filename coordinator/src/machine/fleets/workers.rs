//! What a worker's news means for its pilot and its fleet.

use super::pilot::{PilotChange, Presence};
use super::{Cause, Fleets};
use crate::machine::calls::PilotId;
use crate::machine::news::WorkerNews;
use scavenge_common::fleet::PilotShape;
use std::time::Duration;

pub(super) fn learn(fleets: &mut Fleets, id: PilotId, news: WorkerNews) {
    // A late heartbeat must not bring a pilot back, to crowd out a live one.
    if fleets.pilots.has_ended(&id) {
        return;
    }
    let now = fleets.now;
    let change = match news {
        WorkerNews::Linked(shape) => return connected(fleets, &id, shape),
        WorkerNews::Submitted(job) => return found_standby(fleets, &PilotId { job, ..id }),
        WorkerNews::GaveUpOnGang => {
            let fleet = fleets.registry.get_mut(&id.fleet);
            return fleet.into_iter().for_each(|it| it.set_back(Cause::TooFewForGang, now));
        }
        WorkerNews::Restarted => PilotChange::Restarted,
        WorkerNews::Silent => PilotChange::Disconnected(Presence::Silent),
        WorkerNews::Lost => PilotChange::Disconnected(Presence::Lost),
        WorkerNews::Left => PilotChange::Disconnected(Presence::Left),
        WorkerNews::Warned => PilotChange::Leaving,
    };
    // News of a pilot that has no worker is of an earlier start of its job.
    if fleets.pilots.get(&id).is_none_or(|it| it.presence() == Presence::Never) {
        return;
    }
    if !matches!(change, PilotChange::Leaving) {
        let site = fleets.schedulers.site_of(&id.fleet).clone();
        fleets.schedulers.at(&site).note_news(now);
    }
    fleets.change(&id, change);
}

fn connected(fleets: &mut Fleets, id: &PilotId, shape: PilotShape) {
    fleets.pilots.add_running(id, fleets.now);
    let newcomer = fleets.pilots.get(id).filter(|it| it.presence() == Presence::Never);
    let fleet =
        fleets.registry.get_mut(&id.fleet).filter(|it| !it.record.outdated.contains(&id.job));
    if let Some((pilot, fleet)) = newcomer.zip(fleet)
        && fleet.note_working_pilot(shape, pilot.memory())
    {
        fleets.registry.save(&id.fleet, &mut fleets.out);
    }
    fleets.change(id, PilotChange::Connected);
}

/// Adds the standby that another standby submitted when it found no coordinator.
fn found_standby(fleets: &mut Fleets, id: &PilotId) {
    if !fleets.pilots.has_ended(id) && fleets.pilots.get(id).is_none() {
        fleets.pilots.expect(id, fleets.now, fleets.now);
        fleets.change(id, PilotChange::HeldBack(Duration::ZERO));
    }
}
