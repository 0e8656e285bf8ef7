//! Choosing the next Slurm call.

use super::{Cancel, Cause, Fleet, Fleets, Pilot, Presence, STEADY_LISTING_PAUSE};
use crate::machine::effects::Effect;
use crate::machine::news::PilotNews;
use crate::machine::slurm::SlurmCall;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::time::{brief, seconds};
use scavenge_deploy::answers::{JobState, Refusal};
use std::time::Duration;

/// Demand flickers as tasks change seats, and a place in Slurm's queue is worth keeping that long.
const SURPLUS_PATIENCE: Duration = seconds(2);
/// A pilot that is hung or suspended for this long, plus a few leases, makes way for another.
const UNATTENDED_PATIENCE: Duration = seconds(300);

impl Fleets {
    /// `demand` tells how many more pilots of each fleet could be used.
    pub fn steer(&mut self, stopped: bool, demand: Vec<(Name, u32)>, exclude: Vec<String>) {
        self.cancel_the_useless(stopped);
        let mut short = Vec::new();
        for (name, wanted) in demand {
            if self.balance(&name, wanted as usize) {
                short.push(name);
            }
        }
        if self.call.is_some() {
            return;
        }
        let neediest = short.into_iter().min_by_key(|name| self.of(name).count());
        self.call = if let Some(cancel) = self.next_cancel() {
            Some(cancel)
        } else if let Some((job, _)) = self.stillborn.first_key_value() {
            Some(SlurmCall::ReadLog(*job))
        } else if self.is_listing_due() {
            Some(SlurmCall::List)
        } else if self.is_current {
            neediest.map(|fleet| self.submission(fleet, exclude))
        } else {
            None
        };
        if let Some(call) = self.call.clone() {
            self.out.push(Effect::Slurm(call));
        }
    }

    fn submission(&self, fleet: Name, mut exclude: Vec<String>) -> SlurmCall {
        let Fleet { record, setback, .. } = &self.fleets[&fleet];
        // The excluded nodes may be all that the fleet has. Their good GPUs are better than none.
        if setback
            .as_ref()
            .is_some_and(|it| matches!(it.cause, Cause::Refused(Refusal::Rejected(_))))
        {
            exclude.clear();
        }
        SlurmCall::Submit { spec: record.spec.clone(), fleet, exclude }
    }

    fn next_cancel(&mut self) -> Option<SlurmCall> {
        let only_if_pending =
            self.pilots.values().find(|it| it.cancel == Cancel::Due)?.is_pending();
        let mut jobs = Vec::new();
        for (job, pilot) in &mut self.pilots {
            if pilot.cancel == Cancel::Due && pilot.is_pending() == only_if_pending {
                pilot.cancel = Cancel::Sent;
                jobs.push(*job);
            }
        }
        Some(SlurmCall::Cancel { jobs, only_if_pending })
    }

    fn cancel_the_useless(&mut self, stopped: bool) {
        let patience = UNATTENDED_PATIENCE + self.lease * 3;
        let mut hung = Vec::new();
        for (job, pilot) in &mut self.pilots {
            if pilot.presence == Presence::Linked
                || pilot.is_pending()
                || pilot.state == JobState::Booting
            {
                pilot.attended = self.now;
            }
            let unattended = self.now.since(pilot.attended);
            if unattended > patience && pilot.presence == Presence::Never && !pilot.released {
                hung.push((*job, pilot.fleet.clone()));
            }
            // An epilog can keep a job in Slurm's queue for hours after its worker has gone.
            let is_lingering = pilot.state == JobState::Ending && unattended > self.lease;
            pilot.released |= is_lingering || unattended > patience;
            // On a stop, a connected worker leaves by itself, after its tasks have saved.
            let is_useless = (stopped
                && !matches!(pilot.presence, Presence::Linked | Presence::Left))
                || !self.fleets.contains_key(&pilot.fleet)
                || unattended > patience;
            if is_useless && pilot.cancel == Cancel::No && pilot.state != JobState::Ending {
                pilot.cancel = Cancel::Due;
            }
        }
        for (job, fleet) in hung {
            let story =
                format!("ran for {} without connecting, and was cancelled", brief(patience));
            self.set_back(&fleet, Cause::Stillborn { job, story });
        }
    }

    /// Sheds the pilots that the fleet has too many of, and tells whether it may have another.
    /// `wanted` is how many could be used beyond those that are working.
    fn balance(&mut self, name: &Name, wanted: usize) -> bool {
        let Some(fleet) = self.fleets.get_mut(name) else { return false };
        let members =
            self.pilots.iter_mut().rev().filter(|(_, it)| it.fleet == *name && !it.released);
        let mut members: Vec<(&JobId, &mut Pilot)> = members.collect();
        // One that is being cancelled may yet start, so it counts until a listing shows it gone.
        let counted = members.len();
        members.retain(|(_, pilot)| pilot.cancel == Cancel::No && pilot.presence != Presence::Left);
        let starting =
            members.iter().filter(|(_, pilot)| pilot.presence == Presence::Never).count();
        let size = fleet.record.size as usize;
        fleet.wants_pilots = wanted > 0;

        let has_surplus = starting > wanted;
        fleet.surplus_since = has_surplus.then(|| fleet.surplus_since.unwrap_or(self.now));
        let has_lasted = fleet.surplus_since.is_some_and(|it| self.now >= it + SURPLUS_PATIENCE);
        let mut unneeded = if has_lasted { starting - wanted } else { 0 };
        let mut over_size = members.len().saturating_sub(size);
        members.sort_by_key(|(_, pilot)| (!pilot.is_pending(), pilot.presence != Presence::Never));
        for (job, pilot) in members {
            // A suspended worker cannot notice that it is idle. Its tasks take a moment to come
            // back as demand.
            let is_stranded = pilot.state == JobState::Suspended
                && pilot.presence == Presence::Lost
                && self.now >= pilot.attended + SURPLUS_PATIENCE;
            if pilot.presence == Presence::Never && (unneeded > 0 || over_size > 0) {
                // One that has started will connect, and is then drained or leaves when idle.
                if pilot.is_pending() {
                    pilot.cancel = Cancel::Due;
                }
                (unneeded, over_size) = (unneeded.saturating_sub(1), over_size.saturating_sub(1));
            } else if over_size > 0 && pilot.presence == Presence::Lost {
                (pilot.cancel, over_size) = (Cancel::Due, over_size - 1);
            } else if over_size > 0 {
                (pilot.released, over_size) = (true, over_size - 1);
                self.news.push((*job, PilotNews::Surplus));
            } else if is_stranded && wanted == 0 {
                pilot.cancel = Cancel::Due;
            }
        }

        let may_submit = fleet.setback.as_ref().is_none_or(|setback| {
            // While pilots die at birth, one at a time is enough to learn whether they still do.
            let is_probing = matches!(setback.cause, Cause::Stillborn { .. }) && starting > 0;
            self.now >= setback.until && !is_probing
        });
        may_submit && starting < wanted && counted < size
    }

    fn is_listing_due(&self) -> bool {
        let is_in_doubt = |pilot: &Pilot| match pilot.presence {
            Presence::Never | Presence::Silent | Presence::Lost => true,
            Presence::Left => !pilot.released,
            Presence::Linked => false,
        };
        let is_needed = !self.is_current && !self.fleets.is_empty();
        let is_early = is_needed || self.pilots.values().any(is_in_doubt);
        let has_passed =
            |pause, since: Option<_>| since.is_none_or(|it| self.now.since(it) >= pause);
        (is_early && has_passed(self.listing_pause, self.listed.max(self.stirred)))
            || (!self.pilots.is_empty() && has_passed(STEADY_LISTING_PAUSE, self.listed))
    }
}
