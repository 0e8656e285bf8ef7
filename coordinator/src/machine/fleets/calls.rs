//! Choosing the next call to each scheduler. Nothing here changes anything.

use super::pilot::{Pilot, Presence};
use super::pilots::Pilots;
use super::schedulers::{ListingNeed, Pacing};
use super::{Fleet, Fleets, standby};
use crate::machine::calls::{Call, PilotId};
use scavenge_common::fleet::{DEFAULT_SUBMIT_INTERVAL, Site};
use scavenge_common::ids::Name;
use scavenge_deploy::types::{PilotOrder, Refusal};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

/// What is to be submitted.
pub(super) struct Wanted {
    /// The fleets that may have another pilot.
    pub pilots: Vec<Name>,
    /// The fleet that is to have a standby.
    pub standby: Option<Name>,
    /// The nodes that new pilots must keep off.
    pub exclude: Vec<String>,
}

/// The sites that have a fleet, a pilot, or a log to read.
pub(super) fn sites(Fleets { registry, pilots, schedulers, .. }: &Fleets) -> BTreeSet<Site> {
    let ids = pilots.iter().map(|(id, _)| id).chain(pilots.with_unread_logs());
    let names =
        BTreeSet::from_iter(registry.iter().map(Fleet::name).chain(ids.map(|id| &id.fleet)));
    names.into_iter().map(|it| schedulers.site_of(it).clone()).collect()
}

pub(super) fn next(all: &Fleets, site: &Site, wanted: &Wanted) -> Option<Call> {
    let (Fleets { registry, schedulers, now, .. }, pacing) = (all, all.schedulers.get(site)?);
    let is_here = |fleet: &&Name| schedulers.site_of(fleet) == site;
    let pilots = || all.pilots.iter().filter(|(id, _)| is_here(&&id.fleet));
    if let Some((id, pilot)) = pilots().find(|(_, pilot)| pilot.is_cancel_due()) {
        return Some(cancellation(&all.pilots, id, pilot.is_pending()));
    }
    let fleets = || registry.iter().filter(|fleet| is_here(&fleet.name()));
    let pace =
        fleets().filter_map(|it| it.record.spec.pace).max().unwrap_or(DEFAULT_SUBMIT_INTERVAL);
    let is_blind = !pacing.is_current && fleets().next().is_some();
    let needs = pilots().map(|(id, pilot)| listing_need(pilot, registry.get(&id.fleet), pacing));
    let need =
        if is_blind { ListingNeed::Urgent } else { needs.max().unwrap_or(ListingNeed::None) };
    if let Some(call) = pilots().find_map(|(id, pilot)| standby::holding_back(all, id, pilot)) {
        Some(call)
    } else if let Some(id) = all.pilots.with_unread_logs().find(|id| is_here(&&id.fleet)) {
        Some(Call::ReadLog(id.clone()))
    } else if pacing.is_listing_due(need, pace, *now) {
        Some(Call::List)
    } else if let Some(fleet) =
        wanted.standby.as_ref().filter(is_here).and_then(|it| registry.get(it))
        && let Some(time) = standby::to_submit(all, fleet)
// Until there is one, a single preemption could end the pool. The next submission waits the longer.
&& pacing.may_submit_early(pace, *now)
    {
        // The standby goes before further pilots, which could take the last place under a submit
        // limit.
        Some(submission(fleet, &wanted.exclude, fleet.need.small_size, Some(time)))
    } else if !pacing.may_submit(pace, *now) {
        None
    } else {
        let neediest =
            wanted.pilots.iter().filter(is_here).min_by_key(|it| all.pilots.of(it).count());
        let fleet = registry.get(neediest?)?;
        Some(submission(fleet, &wanted.exclude, next_size(&all.pilots, fleet), None))
    }
}

/// One call that cancels the due pilots of `first`'s fleet: the pending ones if `only_if_pending`,
/// or else the others.
fn cancellation(pilots: &Pilots, first: &PilotId, only_if_pending: bool) -> Call {
    let is_meant = |pilot: &Pilot| pilot.is_cancel_due() && pilot.is_pending() == only_if_pending;
    let due = || pilots.with_standbys_of(&first.fleet).filter(|(_, pilot)| is_meant(pilot));
    let is_repeated = due().all(|(_, pilot)| pilot.is_cancel_repeated());
    Call::Cancel {
        fleet: first.fleet.clone(),
        jobs: due().map(|(job, _)| job).collect(),
        only_if_pending,
        is_repeated,
    }
}

fn listing_need(pilot: &Pilot, fleet: Option<&Fleet>, pacing: &Pacing) -> ListingNeed {
    let Some(fleet) = fleet else { return ListingNeed::Urgent };
    match pilot.presence() {
        Presence::Silent | Presence::Lost => ListingNeed::Urgent,
        Presence::Linked => ListingNeed::Steady,
        _ if pilot.is_being_cancelled() || fleet.setback.is_some() => ListingNeed::Urgent,
        Presence::Left if !pilot.is_released() || fleet.standby_setback.is_some() => {
            ListingNeed::Urgent
        }
        // The job may be back in the queue, or held there.
        Presence::Left if pacing.is_exact => ListingNeed::Urgent,
        Presence::Left => ListingNeed::Steady,
        Presence::Never if pilot.is_standby() => ListingNeed::Steady,
        Presence::Never if fleet.need.has_short_tasks => ListingNeed::Frequent,
        // The user is waiting to hear whether these options work.
        Presence::Never if fleet.record.seen.is_none() => ListingNeed::Urgent,
        Presence::Never => ListingNeed::Steady,
    }
}

/// The memory to order, in MiB. Large pilots may wait long, so they get only half of the fleet's
/// places while they do.
fn next_size(pilots: &Pilots, fleet: &Fleet) -> Option<u32> {
    let is_coming = |it: &&Pilot| it.presence() == Presence::Never && !it.is_being_cancelled();
    let coming = pilots.of(fleet.name()).map(|it| it.1).filter(is_coming);
    let mut coming = Vec::from_iter(coming.map(Pilot::memory));
    coming.sort_by_key(|size| Reverse(*size));
    let small = fleet.need.small_size;
    if coming.iter().filter(|size| **size > small).count() >= fleet.record.size as usize / 2 {
        return small;
    }
    let mut wanted = fleet.need.sizes.iter().enumerate();
    wanted.find(|(at, size)| coming.get(*at).is_none_or(|it| it < size)).map_or(small, |it| *it.1)
}

fn submission(
    fleet: &Fleet,
    exclude: &[String],
    memory: Option<u32>,
    standby: Option<Duration>,
) -> Call {
    let spec = fleet.record.spec.clone();
    let lifetime = if spec.needs_full_time { None } else { fleet.shape().lifetime };
    let shortest = fleet.need.shortest.filter(|it| Some(*it) < lifetime);
    let mut order = PilotOrder {
        fleet: fleet.name().clone(),
        spec,
        exclude: exclude.to_vec(),
        shortest,
        memory: memory.max(fleet.memory_floor),
        standby,
    };
    // The exclusions or the shorter time that we add may be why the job was refused. The good GPUs
    // of excluded nodes are better than none.
    if matches!(fleet.refusal(), Some(Refusal::Rejected(_)))
        || fleet.standby_setback.is_some() && standby.is_some()
    {
        (order.exclude, order.shortest) = (Vec::new(), None);
    }
    Call::Submit(order.into())
}
