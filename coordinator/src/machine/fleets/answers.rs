//! What Slurm's answers mean for the pilots and their fleets.

use super::{Cancel, Cause, Fleets, Pilot, Presence, STEADY_LISTING_PAUSE, Setback};
use crate::machine::effects::Effect;
use crate::machine::news::PilotNews;
use crate::machine::slurm::{SlurmAnswer, SlurmCall};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::protocol::worker::gathering_time;
use scavenge_common::text::{harmless, last_lines};
use scavenge_common::time::{doubled, seconds};
use scavenge_common::verdict::Eviction;
use scavenge_deploy::answers::{JobEnd, JobState, ListedJob, Refusal, shows_eviction};
use std::collections::BTreeMap;

/// Shared file systems count files, and a month of evictions is many pilots.
const LOGS_KEPT: usize = 100;

impl Fleets {
    pub fn hear(&mut self, answer: SlurmAnswer) {
        match (self.call.take(), answer) {
            (Some(SlurmCall::Submit { fleet, spec, .. }), SlurmAnswer::Submitted(outcome)) => {
                self.submitted(fleet, &spec, outcome);
            }
            (_, SlurmAnswer::Listed(listing)) => self.take_listing(listing),
            (_, SlurmAnswer::Log { job, tail }) => self.judge_stillborn(job, &tail),
            _ => self.stir(),
        }
    }

    fn submitted(&mut self, name: Name, spec: &FleetSpec, outcome: Result<JobId, Refusal>) {
        self.stir();
        let job = match outcome {
            Ok(job) => job,
            Err(refusal) => {
                self.out.log(format!("no pilot for fleet {name}: {}", harmless(refusal.words())));
                self.is_current &= !matches!(refusal, Refusal::Unanswered(_));
                return self.set_back(&name, Cause::Refused(refusal));
            }
        };
        self.out.log(format!("submitted pilot {job} for fleet {name}"));
        if let Some(fleet) = self.fleets.get_mut(&name) {
            fleet.setback.take_if(|setback| matches!(setback.cause, Cause::Refused(_)));
        }
        // Its worker may have connected before sbatch returned.
        let new = Pilot::new(name.clone(), JobState::Pending { reason: String::new() }, self.now);
        let pilot = self.pilots.entry(job).or_insert(new);
        pilot.submitted = Some(self.now);
        // Its fleet's options may have changed meanwhile.
        if let Some(fleet) =
            self.fleets.get_mut(&name).filter(|it| it.record.spec.sbatch != spec.sbatch)
        {
            if pilot.is_pending() {
                pilot.cancel = Cancel::Due;
            }
            fleet.record.outdated.push(job);
            self.save(&name);
        }
    }

    pub(super) fn set_back(&mut self, name: &Name, cause: Cause) {
        let Some(fleet) = self.fleets.get_mut(name) else { return };
        let count = fleet.setback.as_ref().map_or(1, |earlier| earlier.count + 1);
        let longest =
            if matches!(cause, Cause::Refused(Refusal::Unanswered(_))) { 60 } else { 300 };
        let pause = match cause {
            Cause::TooFewForGang => gathering_time(fleet.record.spec.idle_exit),
            _ => doubled(seconds(5), count, seconds(longest)),
        };
        let until = self.now + pause;
        fleet.setback = Some(Setback { cause, count, since: self.now, until });
    }

    fn take_listing(&mut self, listing: Result<Vec<ListedJob>, String>) {
        self.listed = Some(self.now);
        self.listing_pause = (self.listing_pause * 2).min(STEADY_LISTING_PAUSE);
        if let (Err(error), None) = (&listing, &self.listing_error) {
            self.out.log(format!("cannot list the pilots: {}", harmless(error)));
        }
        self.listing_error = listing.as_ref().err().cloned();
        let Ok(listing) = listing else { return };
        // A controller that hung may queue a job some moments after it answers again.
        let is_too_soon = |setback: &Setback| {
            matches!(setback.cause, Cause::Refused(Refusal::Unanswered(_)))
                && self.now < setback.until
        };
        self.is_current =
            !self.fleets.values().filter_map(|it| it.setback.as_ref()).any(is_too_soon);

        let listed: BTreeMap<JobId, ListedJob> =
            listing.into_iter().map(|it| (it.job, it)).collect();
        let unlisted = self.pilots.iter_mut().filter(|(job, _)| !listed.contains_key(job));
        let mut vanished = Vec::new();
        for (job, pilot) in unlisted.filter(|(_, pilot)| pilot.presence != Presence::Linked) {
            vanished.extend(std::mem::replace(&mut pilot.missed, true).then_some(*job));
        }
        vanished.into_iter().for_each(|job| self.end(job, JobEnd::Exited));
        listed.into_values().for_each(|job| self.update(job));
    }

    fn update(&mut self, ListedJob { job, fleet, state, preempted }: ListedJob) {
        if let JobState::Over(end) = state {
            // A worker that still answers outranks Slurm's word.
            if self.pilots.get(&job).is_some_and(|pilot| pilot.presence == Presence::Linked) {
                return;
            }
            return self.end(job, if preempted { JobEnd::Preempted } else { end });
        }
        let pilot = self.pilots.entry(job).or_insert(Pilot::new(fleet, state.clone(), self.now));
        pilot.released |= preempted;
        pilot.missed = false;
        // If it still has to go, that is decided again.
        if pilot.cancel == Cancel::Sent && state != JobState::Ending {
            pilot.cancel = Cancel::No;
        }
        if state == JobState::Suspended {
            self.news.push((job, PilotNews::Suspended));
        }
        pilot.state = state;
    }

    fn end(&mut self, job: JobId, end: JobEnd) {
        let Some(pilot) = self.pilots.remove(&job) else { return };
        let why = match end {
            JobEnd::Preempted => Eviction::Preempted,
            JobEnd::Cancelled => Eviction::Cancelled,
            JobEnd::TimeLimit => Eviction::TimeLimit,
            JobEnd::NodeFailed | JobEnd::Exited => Eviction::Lost,
        };
        self.news.push((job, PilotNews::Over(why)));
        // One job fewer may be all that a submit limit was waiting for.
        for setback in self.fleets.values_mut().filter_map(|fleet| fleet.setback.as_mut()) {
            if matches!(setback.cause, Cause::Refused(Refusal::NotNow(_))) {
                setback.until = self.now;
            }
        }
        let by_itself = matches!(end, JobEnd::Exited | JobEnd::TimeLimit) && !pilot.released;
        // One found after a restart may have had a worker that the last coordinator saw off.
        if by_itself && pilot.presence == Presence::Never && pilot.submitted.is_some() {
            self.stillborn.insert(job, pilot);
        }
        self.ended.push_back(job);
        if self.ended.len() > LOGS_KEPT
            && let Some(oldest) = self.ended.pop_front()
        {
            self.out.push(Effect::Slurm(SlurmCall::RemoveLog(oldest)));
        }
    }

    fn judge_stillborn(&mut self, job: JobId, tail: &str) {
        let Some(pilot) = self.stillborn.remove(&job) else { return };
        // Before Slurm 24.05, a job that exits during its grace time does not show as preempted.
        if shows_eviction(tail) {
            return;
        }
        self.out.log(format!("pilot {job} of fleet {} ended before it connected", pilot.fleet));
        // Pilots that went in together count as one try.
        let setback = self.fleets.get(&pilot.fleet).and_then(|fleet| fleet.setback.as_ref());
        if setback.is_none_or(|setback| pilot.submitted > Some(setback.since)) {
            let story = match last_lines(tail, 8).as_str() {
                "" => "ended before it connected, and left no log; its node may not see the pool"
                    .into(),
                tail => format!("ended before it connected; its log ends:\n{tail}"),
            };
            self.set_back(&pilot.fleet, Cause::Stillborn { job, story });
        }
    }
}
