//! What a scheduler's answers mean for the pilots and their fleets.

use super::pilot::{PilotChange, Role};
use super::{Cause, Fleets, listing};
use crate::machine::calls::{Call, Outcome, PilotId};
use scavenge_common::fleet::Site;
use scavenge_common::ids::JobId;
use scavenge_common::text::{harmless, last_lines};
use scavenge_deploy::scheduler::{is_too_large, shows_eviction};
use scavenge_deploy::types::{PilotOrder, Refusal};
use std::time::Duration;

pub(super) fn hear(fleets: &mut Fleets, site: &Site, outcome: Outcome) {
    let (pacing, now) = (fleets.schedulers.at(site), fleets.now);
    match (pacing.call.take(), outcome) {
        (Some(Call::Submit(order)), Outcome::Submitted(outcome)) => {
            pacing.note_submission(now);
            pacing.is_current &= !matches!(outcome, Err(Refusal::Unanswered(_)));
            match outcome {
                Ok(job) => submitted(fleets, &order, job),
                Err(refusal) => refused(fleets, &order, refusal),
            }
        }
        (_, Outcome::Listed(listing)) => {
            if let (Err(refusal), None) = (&listing, &pacing.failure) {
                fleets.out.log(format!("cannot list the pilots: {}", harmless(refusal.message())));
            }
            pacing.note_listing(&listing, now);
            listing.into_iter().for_each(|listing| listing::take(fleets, site, listing));
        }
        (Some(Call::ReadLog(id)), Outcome::Log(tail)) => read_log(fleets, &id, &tail),
        (Some(Call::HoldBack(id, time)), Outcome::Changed(outcome)) => {
            held_back(fleets, &id, time, outcome)
        }
        (call, outcome) => {
            // The next listing shows whether the call worked. There is no hurry for a cancellation
            // that has failed before.
            if !matches!(call, Some(Call::Cancel { is_repeated: true, .. })) {
                pacing.note_news(now);
            }
            if let Outcome::Changed(Err(refusal)) = outcome {
                fleets.out.log(format!("cannot cancel pilots: {}", harmless(refusal.message())));
            }
        }
    }
}

fn kind_of(order: &PilotOrder) -> &'static str {
    if order.standby.is_some() { "standby" } else { "pilot" }
}

fn submitted(fleets: &mut Fleets, order: &PilotOrder, job: JobId) {
    let PilotOrder { fleet: ref name, standby, memory, .. } = *order;
    fleets.out.log(format!("submitted {} {job} for fleet {name}", kind_of(order)));
    // The pilot's worker may have connected before the call returned.
    let id = PilotId { fleet: name.clone(), job };
    fleets.pilots.expect(&id, fleets.now, fleets.now);
    fleets.change(&id, PilotChange::Submitted { standby, memory });
    let Some(fleet) = fleets.registry.get_mut(name) else { return };
    match standby {
        Some(_) => fleet.standby_setback = None,
        None => _ = fleet.setback.take_if(|setback| setback.cause.refusal().is_some()),
    }
    // The fleet's options may have changed during the call.
    if !fleet.record.spec.is_twin_of(&order.spec) {
        fleet.record.outdated.push(job);
        if fleets.pilots.get(&id).is_some_and(|pilot| pilot.is_pending()) {
            fleets.change(&id, PilotChange::Cancel);
        }
    }
    listing::store_unlisted(fleets);
}

fn refused(fleets: &mut Fleets, order: &PilotOrder, refusal: Refusal) {
    let (name, words) = (&order.fleet, harmless(refusal.message()));
    fleets.out.log(format!("no {} for fleet {name}: {words}", kind_of(order)));
    let Some(fleet) = fleets.registry.get_mut(name) else { return };
    match (order.memory, order.standby) {
        (Some(memory), _) if is_too_large(order, &refusal) => fleet.note_too_large(memory),
        (_, Some(_)) => fleet.set_standby_back(refusal, fleets.now),
        (_, None) => fleet.set_back(Cause::Refused(refusal), fleets.now),
    }
}

fn held_back(
    fleets: &mut Fleets,
    id: &PilotId,
    time: Option<Duration>,
    outcome: Result<(), Refusal>,
) {
    let Some(pilot) = fleets.pilots.get(id).filter(|it| it.is_pending()) else { return };
    match (outcome, time, pilot.role()) {
        (Ok(()), Some(time), Role::Standby { .. }) => {
            fleets.change(id, PilotChange::HeldBack(time))
        }
        (Ok(()), None, _) => fleets.change(id, PilotChange::LetGo),
        (Ok(()), ..) => {}
        // The standby may just have started. If not, another takes its place.
        (Err(_), ..) => {
            fleets.change(id, PilotChange::HeldBack(Duration::ZERO));
            fleets.change(id, PilotChange::Cancel);
        }
    }
}

/// Takes the end of the log of a pilot that never connected.
fn read_log(fleets: &mut Fleets, id: &PilotId, tail: &str) {
    let submitted = fleets.pilots.note_log_read(id);
    // Before Slurm 24.05, a job that exits during its grace time does not show as preempted.
    if submitted.is_none() || shows_eviction(tail) {
        return;
    }
    fleets.out.log(format!("pilot {} of fleet {} ended before it connected", id.job, id.fleet));
    let story = match last_lines(tail, 8).as_str() {
        "" => {
            "ended before it connected, and left no log; its node may not see the pool, or may not \
               write to it; name a folder that compute nodes can write to, with SCAVENGE_POOL"
                .into()
        }
        tail => format!("ended before it connected; its log ends:\n{tail}"),
    };
    if let Some(fleet) = fleets.registry.get_mut(&id.fleet) {
        fleet.note_never_connected(id.job, submitted, story, fleets.now);
    }
}
