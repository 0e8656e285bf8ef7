//! Choosing the next call to each scheduler.

use super::desk::Interest;
use super::pilot::{Cancel, Pilot, Presence};
use super::{Fleet, Fleets};
use crate::machine::calls::{Call, PilotId};
use crate::machine::effects::Effect;
use scavenge_common::fleet::{Site, USUAL_PACE};
use scavenge_common::ids::Name;
use scavenge_deploy::types::{Order, Refusal};
use std::collections::BTreeSet;
use std::time::Duration;

/// What is to be submitted.
pub(super) struct FleetRequest {
    /// The fleets that may have another pilot.
    pub short: Vec<Name>,
    /// The fleet that is to have a standby.
    pub guardian: Option<Name>,
    pub exclude: Vec<String>,
}

impl Fleets {
    pub(super) fn make_calls(&mut self, request: &FleetRequest) {
        let fleets = self
            .fleets
            .keys()
            .chain(self.pilots.keys().chain(self.stillborn.keys()).map(|id| &id.fleet));
        let sites: BTreeSet<&Site> =
            BTreeSet::from_iter(fleets).into_iter().map(|it| self.site_of(it)).collect();
        for site in Vec::from_iter(sites.into_iter().cloned()) {
            if self.desks.entry(site.clone()).or_default().call.is_some() {
                continue;
            }
            if let Some(call) = self.next_cancel(&site).or_else(|| self.next_call(&site, request)) {
                self.desks.entry(site.clone()).or_default().call = Some(call.clone());
                self.out.push(Effect::Call(site, call));
            }
        }
    }

    fn next_cancel(&mut self, site: &Site) -> Option<Call> {
        let (first, pilot) = self.pilots_at(site).find(|(_, it)| it.cancel == Cancel::Due)?;
        let (fleet, only_if_pending) = (first.fleet.clone(), pilot.is_pending());
        let (mut jobs, mut is_repeated) = (Vec::new(), true);
        for (id, pilot) in self.pilots.iter_mut().filter(|(id, _)| id.fleet == fleet) {
            if pilot.cancel == Cancel::Due && pilot.is_pending() == only_if_pending {
                pilot.cancel = Cancel::Sent;
                is_repeated &= pilot.has_outlasted_a_cancel;
                jobs.push(id.job);
            }
        }
        Some(Call::Cancel { fleet, jobs, only_if_pending, is_repeated })
    }

    fn next_call(&self, site: &Site, request: &FleetRequest) -> Option<Call> {
        let desk = self.desks.get(site)?;
        let is_here = |fleet: &&Name| self.site_of(fleet) == site;
        let fleets = || self.iter().filter(|fleet| is_here(&fleet.name()));
        let pace = fleets().filter_map(|it| it.record.spec.pace).max().unwrap_or(USUAL_PACE);
        let is_blind = !desk.is_current && fleets().next().is_some();
        let interests = self.pilots_at(site).map(|(id, pilot)| self.interest_in(id, pilot));
        let interest =
            if is_blind { Interest::Urgent } else { interests.max().unwrap_or(Interest::None) };
        if let Some(call) = self.pilots_at(site).find_map(|(id, it)| self.holding_back(id, it)) {
            Some(call)
        } else if let Some(id) = self.stillborn.keys().find(|id| is_here(&&id.fleet)) {
            Some(Call::ReadLog(id.clone()))
        } else if desk.is_listing_due(interest, pace, self.now) {
            Some(Call::List)
        } else if !desk.may_submit(pace, self.now) {
            None
        } else if let Some(name) = request.guardian.as_ref().filter(is_here)
            && let Some(time) = self.standby_to_submit(name)
        {
            // Before further pilots, which could take the last place under a submit limit.
            let fleet = self.get(name)?;
            Some(submission(fleet, &request.exclude, fleet.need.modest_size, Some(time)))
        } else {
            let neediest =
                request.short.iter().filter(is_here).min_by_key(|it| self.of(it).count());
            let fleet = self.get(neediest?)?;
            Some(submission(fleet, &request.exclude, self.next_size(fleet), None))
        }
    }

    fn pilots_at<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (&'a PilotId, &'a Pilot)> {
        self.pilots.iter().filter(move |(id, _)| self.site_of(&id.fleet) == site)
    }

    fn interest_in(&self, id: &PilotId, pilot: &Pilot) -> Interest {
        let Some(fleet) = self.get(&id.fleet) else { return Interest::Urgent };
        match pilot.presence {
            Presence::Silent | Presence::Lost => Interest::Urgent,
            Presence::Linked => Interest::Steady,
            _ if pilot.is_being_cancelled() || fleet.setback.is_some() => Interest::Urgent,
            Presence::Left if !pilot.released || fleet.standby_setback.is_some() => {
                Interest::Urgent
            }
            // It may be back in the queue, or held there.
            Presence::Left if self.desk_of(&id.fleet).is_some_and(|it| it.is_exact) => {
                Interest::Urgent
            }
            Presence::Left => Interest::Steady,
            Presence::Never if pilot.is_standby() => Interest::Steady,
            Presence::Never if fleet.need.has_short_tasks => Interest::Brisk,
            // The user is waiting to hear whether these options work.
            Presence::Never if fleet.record.seen.is_none() => Interest::Urgent,
            Presence::Never => Interest::Steady,
        }
    }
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
    let mut order = Order {
        fleet: fleet.name().clone(),
        spec,
        exclude: exclude.to_vec(),
        shortest,
        memory: memory.max(fleet.memory_floor),
        standby,
    };
    // What we add may be the cause. The good GPUs of excluded nodes are better than none.
    if matches!(fleet.refusal(), Some(Refusal::Rejected(_)))
        || fleet.standby_setback.is_some() && standby.is_some()
    {
        (order.exclude, order.shortest) = (Vec::new(), None);
    }
    Call::Submit(order.into())
}
