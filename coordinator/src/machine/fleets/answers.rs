//! What a scheduler's answers mean for the pilots and their fleets.

use super::fleet::Setback;
use super::pilot::{Cancel, Pilot, Presence, Role, Sighting};
use super::{Cause, Fleets};
use crate::machine::calls::{Call, Outcome, PilotId};
use crate::machine::effects::Effect;
use crate::machine::news::PilotNews;
use scavenge_common::fleet::Site;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::text::{harmless, last_lines};
use scavenge_common::time::{Timestamp, brief, seconds};
use scavenge_common::verdict::Eviction;
use scavenge_deploy::scheduler::{allows_a_standby, is_too_large, shows_eviction};
use scavenge_deploy::types::{JobEnd, JobState, ListedJob, Listing, Order, Refusal};
use std::collections::BTreeMap;
use std::time::Duration;

/// Shared file systems count files, and a month of evictions is many pilots.
const LOGS_KEPT: usize = 100;
/// Some sites answer listings from a copy that is a minute or two old.
const LONGEST_LAG: Duration = seconds(180);

impl Fleets {
    pub fn hear(&mut self, site: &Site, outcome: Outcome) {
        let Some(desk) = self.desks.get_mut(site) else { return };
        match (desk.call.take(), outcome) {
            (Some(Call::Submit(order)), Outcome::Submitted(outcome)) => {
                desk.note_submission(self.now);
                desk.is_current &= !matches!(outcome, Err(Refusal::Unanswered(_)));
                match outcome {
                    Ok(job) => self.submitted(&order, job),
                    Err(refusal) => self.refused(&order, refusal),
                }
            }
            (_, Outcome::Listed(listing)) => {
                if let (Err(refusal), None) = (&listing, &desk.failure) {
                    self.out.log(format!("cannot list the pilots: {}", harmless(refusal.words())));
                }
                desk.note_listing(&listing, self.now);
                listing.into_iter().for_each(|listing| self.take_listing(site, listing));
            }
            (Some(Call::ReadLog(id)), Outcome::Log(tail)) => self.judge_stillborn(id, &tail),
            (Some(Call::HoldBack(id, time)), Outcome::Changed(outcome)) => {
                self.held_back(&id, time, outcome)
            }
            (call, outcome) => {
                // The next listing shows whether it worked. If the last did not, there is no hurry.
                if !matches!(call, Some(Call::Cancel { is_repeated: true, .. })) {
                    desk.stir(self.now);
                }
                if let Outcome::Changed(Err(refusal)) = outcome {
                    self.out.log(format!("cannot cancel pilots: {}", harmless(refusal.words())));
                }
            }
        }
    }

    fn submitted(&mut self, Order { fleet: name, spec, standby, memory, .. }: &Order, job: JobId) {
        let kind = if standby.is_some() { "standby" } else { "pilot" };
        self.out.log(format!("submitted {kind} {job} for fleet {name}"));
        // Its worker may have connected before the call returned.
        let id = PilotId { fleet: name.clone(), job };
        self.expect(id.clone(), self.now);
        let Some(pilot) = self.pilots.get_mut(&id) else { return };
        (pilot.submitted, pilot.memory) = (Some(self.now), *memory);
        pilot.role = standby.map_or(Role::Member, |time| Role::Standby(self.now + time));
        let Some(fleet) = self.fleets.get_mut(name) else { return };
        match standby {
            Some(_) => fleet.standby_setback = None,
            None => _ = fleet.setback.take_if(|setback| setback.cause.refusal().is_some()),
        }
        // Its fleet's options may have changed meanwhile.
        if !fleet.record.spec.is_twin_of(spec) {
            if pilot.is_pending() {
                pilot.cancel = Cancel::Due;
            }
            fleet.record.outdated.push(job);
        }
        self.note_unlisted();
    }

    fn refused(&mut self, order @ Order { fleet: name, standby, .. }: &Order, refusal: Refusal) {
        let kind = if standby.is_some() { "standby" } else { "pilot" };
        self.out.log(format!("no {kind} for fleet {name}: {}", harmless(refusal.words())));
        if let (Some(fleet), Some(memory)) = (self.fleets.get_mut(name), order.memory)
            && is_too_large(order, &refusal)
        {
            // A QOS, or what a node keeps for itself, allows less than the node has.
            return fleet.memory_cap = memory - memory.div_ceil(8);
        }
        match standby {
            Some(_) => self.set_standby_back(name, refusal),
            None => self.set_back(name, Cause::Refused(refusal)),
        }
    }

    fn held_back(&mut self, id: &PilotId, time: Option<Duration>, outcome: Result<(), Refusal>) {
        let Some(pilot) = self.pilots.get_mut(id).filter(|it| it.is_pending()) else { return };
        match (outcome, time, pilot.role) {
            (Ok(()), Some(time), Role::Standby(_)) => pilot.role = Role::Standby(self.now + time),
            (Ok(()), None, _) => pilot.role = Role::Member,
            (Ok(()), ..) => {}
            // It may just have started. If not, another takes its place.
            (Err(_), ..) => (pilot.role, pilot.cancel) = (Role::Standby(self.now), Cancel::Due),
        }
    }

    pub(super) fn set_back(&mut self, name: &Name, cause: Cause) {
        let Some(fleet) = self.fleets.get_mut(name) else { return };
        fleet.setback = Some(fleet.next_setback(fleet.setback.as_ref(), cause, self.now));
    }

    fn set_standby_back(&mut self, name: &Name, refusal: Refusal) {
        let Some(fleet) = self.fleets.get_mut(name) else { return };
        let (earlier, cause) = (fleet.standby_setback.as_ref(), Cause::Refused(refusal));
        fleet.standby_setback = Some(fleet.next_setback(earlier, cause, self.now));
    }

    fn setbacks_at<'a>(&'a mut self, site: &'a Site) -> impl Iterator<Item = &'a mut Setback> {
        let fleets = self.fleets.values_mut().filter(move |it| it.record.spec.site == *site);
        fleets.flat_map(|fleet| fleet.setback.iter_mut().chain(&mut fleet.standby_setback))
    }

    fn take_listing(&mut self, site: &Site, listing: Listing) {
        let now = self.now;
        // A controller that hung may queue a job some moments after it answers again.
        let is_too_soon = self.setbacks_at(site).any(|setback| {
            matches!(setback.cause.refusal(), Some(Refusal::Unanswered(_))) && now < setback.until
        });
        self.desks.entry(site.clone()).or_default().is_current = !is_too_soon;

        let mut listed = BTreeMap::new();
        for job in listing.pilots {
            if self.sites.entry(job.fleet.clone()).or_insert_with(|| site.clone()) == site {
                listed.insert(PilotId { fleet: job.fleet.clone(), job: job.job }, job);
            }
        }
        let is_lacking =
            |id: &&PilotId| self.site_of(&id.fleet) == site && !listed.contains_key(id);
        for id in Vec::from_iter(self.pilots.keys().filter(is_lacking).cloned()) {
            self.miss(id, listing.is_exact);
        }
        listed.into_iter().for_each(|(id, job)| self.update(id, job));
        self.note_unlisted();
    }

    fn miss(&mut self, id: PilotId, is_certain: bool) {
        let Some(pilot) = self.pilots.get_mut(&id) else { return };
        match (if is_certain { Sighting::Missed } else { pilot.sighting }, pilot.presence) {
            (_, Presence::Linked) => {}
            (Sighting::Awaited(since), Presence::Never) if pilot.cancel != Cancel::Sent => {
                if self.now.since(since) > LONGEST_LAG && pilot.cancel == Cancel::No {
                    // If it exists after all, it must not start beside its replacement.
                    pilot.cancel = Cancel::Due;
                    let story = format!(
                        "was in no listing of the queue for {}, and was cancelled; the site's \
                         squeue may be a wrapper that leaves jobs out",
                        brief(LONGEST_LAG)
                    );
                    // A predecessor's may have ended too long ago to be listed.
                    if let submitted @ Some(_) = pilot.submitted {
                        self.note_stillbirth(id, submitted, story);
                    }
                }
            }
            (Sighting::Missed, _) if pilot.is_being_cancelled() => self.end(id, JobEnd::Cancelled),
            (Sighting::Missed, _) => self.end(id, JobEnd::Exited),
            _ => pilot.sighting = Sighting::Missed,
        }
    }

    /// So that a successor does not submit them again.
    fn note_unlisted(&mut self) {
        for name in Vec::from_iter(self.fleets.keys().cloned()) {
            let awaited = |(job, pilot): (JobId, &Pilot)| match pilot.sighting {
                Sighting::Awaited(since) if pilot.is_pending() => Some((job, since)),
                _ => None,
            };
            let unlisted = Vec::from_iter(self.all_of(&name).filter_map(awaited));
            if let Some(fleet) =
                self.fleets.get_mut(&name).filter(|it| it.record.unlisted != unlisted)
            {
                fleet.record.unlisted = unlisted;
                self.save(&name);
            }
        }
    }

    fn update(&mut self, id: PilotId, job: ListedJob) {
        let ListedJob { state, preempted, is_standby, is_requeued, .. } = job;
        if let JobState::Over(end) = state {
            // A worker that still answers outranks the scheduler's word.
            if self.pilots.get(&id).is_some_and(|pilot| pilot.presence == Presence::Linked) {
                return;
            }
            return self.end(id, if preempted { JobEnd::Preempted } else { end });
        }
        let is_standby =
            is_standby && self.get(&id.fleet).is_some_and(|it| allows_a_standby(&it.record.spec));
        let new =
            Pilot { sighting: Sighting::Awaited(self.now), ..Pilot::new(state.clone(), self.now) };
        let pilot = self.pilots.entry(id.clone()).or_insert(new);
        // Of the others we know better than a listing that may lag.
        if is_standby && pilot.submitted.is_none() && matches!(pilot.sighting, Sighting::Awaited(_))
        {
            pilot.role = Role::Standby(self.now);
        }
        if is_requeued && !matches!(pilot.presence, Presence::Never | Presence::Linked) {
            (pilot.presence, pilot.released, pilot.submitted) = (Presence::Never, false, None);
            self.news.push((id.clone(), PilotNews::Over(Eviction::Lost)));
        }
        pilot.is_unbound = !is_standby;
        pilot.released |= preempted;
        pilot.sighting = Sighting::Listed;
        // If it still has to go, that is decided again.
        if pilot.cancel == Cancel::Sent && state != JobState::Ending {
            (pilot.cancel, pilot.has_outlasted_a_cancel) = (Cancel::No, true);
        }
        if state == JobState::Suspended {
            self.news.push((id, PilotNews::Suspended));
        }
        pilot.state = state;
    }

    fn end(&mut self, id: PilotId, end: JobEnd) {
        let Some(pilot) = self.pilots.remove(&id) else { return };
        let why = match end {
            JobEnd::Preempted => Eviction::Preempted,
            JobEnd::Cancelled => Eviction::Cancelled,
            JobEnd::TimeLimit => Eviction::TimeLimit,
            JobEnd::NodeFailed | JobEnd::Unreachable | JobEnd::Exited => Eviction::Lost,
        };
        self.news.push((id.clone(), PilotNews::Over(why)));
        // One job fewer may be all that a submit limit was waiting for.
        let (site, now) = (self.site_of(&id.fleet).clone(), self.now);
        for setback in self.setbacks_at(&site) {
            if matches!(setback.cause.refusal(), Some(Refusal::AtLimit(_) | Refusal::NotNow(_))) {
                (setback.until, setback.count) = (now, 0);
            }
        }
        let by_itself = matches!(end, JobEnd::Exited | JobEnd::TimeLimit) && !pilot.released;
        // One found after a restart may have had a worker that the last coordinator saw off.
        if by_itself && pilot.presence == Presence::Never && pilot.submitted.is_some() {
            self.stillborn.insert(id.clone(), pilot);
        }
        if end != JobEnd::Unreachable {
            self.ended.push_back(id);
        }
        if self.ended.len() > LOGS_KEPT
            && let Some(oldest) = self.ended.pop_front()
        {
            let site = self.site_of(&oldest.fleet).clone();
            self.out.push(Effect::Call(site, Call::RemoveLog(oldest.job)));
        }
    }

    fn judge_stillborn(&mut self, id: PilotId, tail: &str) {
        let Some(pilot) = self.stillborn.remove(&id) else { return };
        // Before Slurm 24.05, a job that exits during its grace time does not show as preempted.
        if shows_eviction(tail) {
            return;
        }
        self.out.log(format!("pilot {} of fleet {} ended before it connected", id.job, id.fleet));
        let story = match last_lines(tail, 8).as_str() {
            "" => {
                "ended before it connected, and left no log; its node may not see the pool".into()
            }
            tail => format!("ended before it connected; its log ends:\n{tail}"),
        };
        self.note_stillbirth(id, pilot.submitted, story);
    }

    /// Pilots that went in together count as one try.
    pub(super) fn note_stillbirth(
        &mut self,
        id: PilotId,
        submitted: Option<Timestamp>,
        story: String,
    ) {
        let setback = self.get(&id.fleet).and_then(|fleet| fleet.setback.as_ref());
        if setback.is_none_or(|setback| submitted > Some(setback.since)) {
            self.set_back(&id.fleet, Cause::Stillborn { job: id.job, story });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_log_is_removed_at_its_own_site() {
        let mut fleets = Fleets::new(seconds(60), Timestamp(0));
        let ssh = Site::of("ssh", BTreeMap::new());
        fleets.sites.insert("lab".parse().unwrap(), ssh.clone());
        for job in 0..=LOGS_KEPT as u64 {
            let fleet = if job == 0 { "lab" } else { "cluster" }.parse().unwrap();
            let id = PilotId { fleet, job: JobId(job) };
            fleets.expect(id.clone(), Timestamp(0));
            fleets.end(id, JobEnd::Preempted);
        }
        let effects = fleets.out.take_effects();
        assert!(
            matches!(&effects[..], [Effect::Call(site, Call::RemoveLog(JobId(0)))] if *site == ssh)
        );
    }
}
