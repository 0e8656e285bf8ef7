//! Deciding which pilots must go, and which fleets may have more.

use super::calling::FleetRequest;
use super::pilot::{Cancel, Pilot, Presence};
use super::{Cause, Fleets, Need};
use crate::machine::calls::PilotId;
use crate::machine::news::PilotNews;
use scavenge_common::ids::Name;
use scavenge_common::text::harmless;
use scavenge_common::time::{brief, seconds};
use scavenge_deploy::types::{Delay, JobState, Outlook};
use std::time::Duration;

/// Demand flickers as tasks change seats, and a place in the queue is worth keeping that long.
const SURPLUS_PATIENCE: Duration = seconds(2);
/// A pilot that is hung or suspended for this long, plus a few leases, makes way for another.
const UNATTENDED_PATIENCE: Duration = seconds(300);

impl Fleets {
    pub fn steer(&mut self, stopped: bool, needs: Vec<(Name, Need)>, exclude: Vec<String>) {
        needs.into_iter().for_each(|(name, need)| self.note_need(&name, need));
        self.replace_the_ousted();
        self.cancel_the_useless(stopped);
        self.cancel_the_small();
        let guardian = self.tend_standbys(stopped);
        let mut short = Vec::from_iter(self.fleets.keys().cloned());
        short.retain(|name| self.balance(name));
        self.make_calls(&FleetRequest { short, guardian, exclude });
    }

    fn note_need(&mut self, name: &Name, need: Need) {
        self.fleets.entry(name.clone()).and_modify(|fleet| fleet.need = need);
        let is_eager = self.get(name).is_some_and(|fleet| self.is_eager(fleet));
        let Some(fleet) = self.fleets.get_mut(name) else { return };
        if is_eager || fleet.need.is_at_work {
            fleet.was_busy = self.now;
        }
        if fleet.need.is_relied_on {
            fleet.was_relied_on = self.now;
        }
    }

    /// A task that gets each of its pilots held must not bring the fleet to a stop.
    fn replace_the_ousted(&mut self) {
        let mut stillborn = Vec::new();
        for (id, pilot) in
            self.pilots.iter_mut().filter(|(_, it)| it.is_pending() && it.cancel == Cancel::No)
        {
            let is_ousted =
                |it: &&Delay| matches!(it.outlook, Outlook::Ousted | Outlook::OutOfMemory);
            let (Some(delay), Some(fleet)) =
                (pilot.delay().filter(is_ousted).cloned(), self.fleets.get_mut(&id.fleet))
            else {
                continue;
            };
            pilot.cancel = Cancel::Due;
            if fleet.record.outdated.contains(&id.job) {
                continue;
            }
            if delay.outlook == Outlook::OutOfMemory {
                let had = pilot.memory.or(fleet.shape().capacity.memory);
                let next =
                    had.zip(fleet.most_memory()).map(|(had, most)| had.saturating_mul(2).min(most));
                fleet.memory_floor = fleet.memory_floor.max(next);
            }
            self.out.log(format!("pilot {} was held: {}", id.job, harmless(&delay.reason)));
            // That is forgotten once it has had a worker.
            match pilot.submitted {
                Some(_) => stillborn.push((id.clone(), pilot.submitted, delay.reason)),
                None => fleet.ousted = Some((id.job, delay)),
            }
        }
        for (id, submitted, reason) in stillborn {
            self.note_stillbirth(id, submitted, format!("was held before it connected ({reason})"));
        }
    }

    fn cancel_the_useless(&mut self, stopped: bool) {
        let patience = UNATTENDED_PATIENCE + self.lease * 3;
        let mut stillborn = Vec::new();
        for (id, pilot) in &mut self.pilots {
            if pilot.presence == Presence::Linked
                || pilot.is_pending()
                || pilot.state == JobState::Booting
            {
                pilot.attended = self.now;
            }
            let unattended = self.now.since(pilot.attended);
            if unattended > patience && pilot.presence == Presence::Never && !pilot.released {
                let story = format!("ran for {} without connecting", brief(patience));
                stillborn.push((id.clone(), pilot.submitted, story));
            }
            let spoiled = pilot.delay().filter(|it| it.outlook == Outlook::Spoiled).cloned();
            if let (Some(delay), false) = (&spoiled, pilot.released) {
                stillborn.push((
                    id.clone(),
                    pilot.submitted,
                    format!("could not start ({})", delay.reason),
                ));
            }
            // An epilog can keep a job in Slurm's queue for hours after its worker has gone.
            let is_lingering = pilot.state == JobState::Ending && unattended > self.lease;
            pilot.released |= is_lingering || spoiled.is_some() || unattended > patience;
            // On a stop, a connected worker leaves by itself, after its tasks have saved.
            let is_useless = (stopped
                && !matches!(pilot.presence, Presence::Linked | Presence::Left))
                || !self.fleets.contains_key(&id.fleet)
                || spoiled.is_some()
                || unattended > patience;
            if is_useless && pilot.cancel == Cancel::No && pilot.state != JobState::Ending {
                pilot.cancel = Cancel::Due;
            }
        }
        for (id, submitted, story) in stillborn {
            self.note_stillbirth(id, submitted, format!("{story}, and was cancelled"));
        }
    }

    /// Sheds the pilots that the fleet has too many of, and tells whether it may have another.
    fn balance(&mut self, name: &Name) -> bool {
        let makes_room = self.get(name).is_some_and(|fleet| self.crowds_out_its_standby(fleet));
        let Some(fleet) = self.fleets.get_mut(name) else { return false };
        let wanted = fleet.need.sizes.len();
        let counts = |it: &Pilot| !it.released && (!it.is_standby() || it.is_being_cancelled());
        let members =
            self.pilots.iter_mut().rev().filter(|(id, it)| id.fleet == *name && counts(it));
        let mut members: Vec<(&PilotId, &mut Pilot)> = members.collect();
        // One that is being cancelled may yet start, so it counts until a listing shows it gone.
        let counted = members.len();
        members.retain(|(_, pilot)| pilot.cancel == Cancel::No && pilot.presence != Presence::Left);
        let starting =
            members.iter().filter(|(_, pilot)| pilot.presence == Presence::Never).count();
        let size = fleet.record.size as usize;

        let has_surplus = starting > wanted;
        fleet.surplus_since = has_surplus.then(|| fleet.surplus_since.unwrap_or(self.now));
        let has_lasted = fleet.surplus_since.is_some_and(|it| self.now >= it + SURPLUS_PATIENCE);
        let mut unneeded = if has_lasted { starting - wanted } else { 0 };
        let mut over_size = members.len().saturating_sub(size).max(makes_room.into());
        members.sort_by_key(|(_, pilot)| (!pilot.is_pending(), pilot.presence != Presence::Never));
        for (id, pilot) in members {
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
                self.news.push((id.clone(), PilotNews::Surplus));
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
}
