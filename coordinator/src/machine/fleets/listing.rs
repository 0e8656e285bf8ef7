//! What a listing of the queue shows of the pilots that it has, and of those that it lacks.

use super::Fleets;
use super::pilot::{ListingState, Pilot, PilotChange, Presence};
use crate::machine::calls::{Call, PilotId};
use crate::machine::effects::Effect;
use crate::machine::news::PilotNews;
use scavenge_common::fleet::Site;
use scavenge_common::ids::JobId;
use scavenge_common::time::{brief, seconds};
use scavenge_common::verdict::Eviction;
use scavenge_deploy::scheduler::allows_a_standby;
use scavenge_deploy::types::{JobEnd, JobState, ListedJob, Listing, Refusal};
use std::collections::BTreeMap;
use std::time::Duration;

/// Some sites answer listings from a copy that is a minute or two old.
const LONGEST_LAG: Duration = seconds(180);

pub(super) fn take(fleets: &mut Fleets, site: &Site, listing: Listing) {
    let Fleets { registry, schedulers, pilots, now, .. } = fleets;
    // A controller that hung may queue a job some moments after it answers again.
    let is_too_soon = registry.at(site).flat_map(|it| it.setbacks()).any(|setback| {
        matches!(setback.cause.refusal(), Some(Refusal::Unanswered(_))) && *now < setback.until
    });
    schedulers.at(site).is_current = !is_too_soon;
    let jobs = listing.pilots.into_iter().filter(|job| schedulers.find_at(&job.fleet, site));
    let listed =
        BTreeMap::from_iter(jobs.map(|it| (PilotId { fleet: it.fleet.clone(), job: it.job }, it)));
    for id in
        pilots.select(|id, _| schedulers.site_of(&id.fleet) == site && !listed.contains_key(id))
    {
        miss(fleets, id, listing.is_exact);
    }
    listed.into_iter().for_each(|(id, job)| update(fleets, id, job));
    store_unlisted(fleets);
}

fn miss(fleets: &mut Fleets, id: PilotId, is_certain: bool) {
    let Some(pilot) = fleets.pilots.get(&id) else { return };
    let was_cancelled = pilot.is_being_cancelled() && !pilot.is_cancel_due();
    match (if is_certain { ListingState::Missed } else { pilot.listing_state() }, pilot.presence())
    {
        (_, Presence::Linked) => {}
        (ListingState::Awaited(since), Presence::Never) if !was_cancelled => {
            if fleets.now.since(since) > LONGEST_LAG && !pilot.is_being_cancelled() {
                give_up_on(fleets, &id);
            }
        }
        (ListingState::Missed, _) if pilot.is_being_cancelled() => {
            end(fleets, id, JobEnd::Cancelled)
        }
        (ListingState::Missed, _) => end(fleets, id, JobEnd::Exited),
        _ => fleets.change(&id, PilotChange::Missed),
    }
}

/// Cancels a pilot that no listing has shown. If it exists after all, it must not start beside its
/// replacement.
fn give_up_on(fleets: &mut Fleets, id: &PilotId) {
    fleets.change(id, PilotChange::Cancel);
    // An earlier coordinator's pilot may have ended too long ago to be listed.
    let submitted = fleets.pilots.get(id).and_then(Pilot::submitted);
    if let Some(fleet) = fleets.registry.get_mut(&id.fleet).filter(|_| submitted.is_some()) {
        let story = format!(
            "was in no listing of the queue for {}, and was cancelled; the site's squeue may be a \
             wrapper that leaves jobs out",
            brief(LONGEST_LAG)
        );
        fleet.note_never_connected(id.job, submitted, story, fleets.now);
    }
}

/// Stores the pilots that no listing has shown yet, so that a successor does not submit them again.
pub(super) fn store_unlisted(Fleets { registry, pilots, out, .. }: &mut Fleets) {
    for name in Vec::from_iter(registry.iter().map(|it| it.name().clone())) {
        let awaited = |(job, pilot): (JobId, &Pilot)| match pilot.listing_state() {
            ListingState::Awaited(since) if pilot.is_pending() => Some((job, since)),
            _ => None,
        };
        let unlisted = Vec::from_iter(pilots.with_standbys_of(&name).filter_map(awaited));
        if let Some(fleet) = registry.get_mut(&name).filter(|it| it.record.unlisted != unlisted) {
            fleet.record.unlisted = unlisted;
            registry.save(&name, out);
        }
    }
}

fn update(fleets: &mut Fleets, id: PilotId, job: ListedJob) {
    let JobState::Over(how) = job.state else {
        let fleet = fleets.registry.get(&id.fleet);
        let allows_a_standby = fleet.is_some_and(|it| allows_a_standby(&it.record.spec));
        fleets.pilots.expect(&id, fleets.now, fleets.now);
        return fleets.change(&id, PilotChange::Listed { job, allows_a_standby });
    };
    // A worker that still answers outranks the scheduler's word.
    if fleets.pilots.get(&id).is_some_and(|pilot| pilot.presence() != Presence::Linked) {
        end(fleets, id, if job.preempted { JobEnd::Preempted } else { how });
    }
}

fn end(fleets: &mut Fleets, id: PilotId, end: JobEnd) {
    let why = match end {
        JobEnd::Preempted => Eviction::Preempted,
        JobEnd::Cancelled => Eviction::Cancelled,
        JobEnd::TimeLimit => Eviction::TimeLimit,
        JobEnd::NodeFailed | JobEnd::Unreachable | JobEnd::Exited => Eviction::Lost,
    };
    fleets.news.push((id.clone(), PilotNews::Over(why)));
    // One job fewer may be all that a submit limit was waiting for.
    for setback in
        fleets.registry.at(fleets.schedulers.site_of(&id.fleet)).flat_map(|it| it.setbacks())
    {
        if matches!(setback.cause.refusal(), Some(Refusal::AtLimit(_) | Refusal::NotNow(_))) {
            (setback.until, setback.count) = (fleets.now, 0);
        }
    }
    if let Some(oldest) = fleets.pilots.end(id, end) {
        let site = fleets.schedulers.site_of(&oldest.fleet).clone();
        fleets.out.push(Effect::Call(site, Call::RemoveLog(oldest.job)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::pilots::LOGS_KEPT;
    use super::*;
    use scavenge_common::time::Timestamp;

    #[test]
    fn the_oldest_log_is_removed_at_its_own_site() {
        let mut fleets = Fleets::new(seconds(60), Timestamp(0));
        let ssh = Site::of("ssh", BTreeMap::new());
        fleets.schedulers.locate(&"lab".parse().unwrap(), &ssh);
        for job in 0..=LOGS_KEPT as u64 {
            let fleet = if job == 0 { "lab" } else { "cluster" }.parse().unwrap();
            let id = PilotId { fleet, job: JobId(job) };
            fleets.pilots.expect(&id, Timestamp(0), Timestamp(0));
            end(&mut fleets, id, JobEnd::Preempted);
        }
        let effects = fleets.out.take_effects();
        assert!(
            matches!(&effects[..], [Effect::Call(site, Call::RemoveLog(JobId(0)))] if *site == ssh)
        );
    }
}
