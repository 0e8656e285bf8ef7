//! A Slurm that preempts, is slow, fails and lies.

use crate::coordinator::Step::Apply;
use crate::world::{Happening, World};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::ids::{JobId, Name, WorkerId};
use scavenge_common::time::Timestamp;
use scavenge_coordinator::machine::{Call, Event, Outcome};
use scavenge_deploy::types::{JobEnd, JobState, ListedJob, Listing, PilotOrder, Refusal, WARNED};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct Slurm {
    jobs: BTreeMap<JobId, Job>,
    pub has_lied: bool,
    last_listing_lied: bool,
}

struct Job {
    fleet: Name,
    spec: FleetSpec,
    exclude: Vec<String>,
    state: JobState,
    node: Option<String>,
    preempted: bool,
    /// Its worker has been warned, so it does not count towards its fleet's size.
    released: bool,
    was_a_standby: bool,
    /// It waits for the other jobs to end.
    is_dependent: bool,
    begins: Timestamp,
    submitted: Timestamp,
}

#[derive(Debug)]
pub enum Step {
    Call(Box<Call>),
    Schedule(JobId),
    /// SIGTERM, then SIGKILL.
    End(JobId),
    Kill(JobId, JobEnd),
}

/// Each job has one worker.
pub fn worker_of(job: JobId) -> WorkerId {
    WorkerId(job.0)
}

impl Job {
    fn is_pending(&self) -> bool {
        matches!(self.state, JobState::Pending(_))
    }

    fn is_live(&self) -> bool {
        !matches!(self.state, JobState::Over(_))
    }
}

impl Slurm {
    /// Those that were submitted before this time, in order.
    pub fn pending_since(&self, time: Timestamp) -> Vec<JobId> {
        let pending = self.jobs.iter().filter(|(_, job)| job.is_pending() && job.submitted <= time);
        pending.map(|(id, _)| *id).collect()
    }

    pub fn job_on(&self, node: &str) -> Option<JobId> {
        let is_there = |job: &Job| job.is_live() && job.node.as_deref() == Some(node);
        self.jobs.iter().find(|(_, job)| is_there(job)).map(|(id, _)| *id)
    }

    pub fn is_empty(&self) -> bool {
        !self.jobs.values().any(Job::is_live)
    }

    pub fn has_a_standby(&self) -> bool {
        self.jobs.values().any(|job| job.was_a_standby && job.is_pending())
    }

    pub fn has_a_pilot_leaving(&self) -> bool {
        self.jobs.values().any(|job| job.is_live() && job.released)
    }

    pub fn release(&mut self, worker: WorkerId) {
        self.jobs.entry(JobId(worker.0)).and_modify(|job| job.released = true);
    }

    pub fn worker_exited(&mut self, worker: WorkerId) {
        if let Some(job) = self.jobs.get_mut(&JobId(worker.0)).filter(|job| job.is_live()) {
            let end =
                if job.state == JobState::Ending { JobEnd::Preempted } else { JobEnd::Exited };
            job.state = JobState::Over(end);
        }
    }
}

impl World {
    pub fn step_slurm(&mut self, step: Step) {
        match step {
            Step::Call(call) => {
                let slowest = if self.chance(self.plan.slurm_fails, 4) { 10_000 } else { 100 };
                if let Some(answer) = self.answer(*call) {
                    self.for_coordinator(
                        10..slowest,
                        Apply(Event::Called(Site::default(), answer)),
                    );
                }
            }
            Step::Schedule(job) => {
                self.try_to_start(job);
                if self.slurm.jobs[&job].is_pending() {
                    self.soon(500..1000, Happening::Slurm(Step::Schedule(job)));
                }
            }
            Step::End(id) => {
                let Some(job) = self.slurm.jobs.get_mut(&id).filter(|job| job.is_live()) else {
                    return;
                };
                let was_running = job.node.is_some();
                // One that is slow to end makes way for another.
                job.released = true;
                job.state =
                    if was_running { JobState::Ending } else { JobState::Over(JobEnd::Preempted) };
                self.signal_job(worker_of(id));
                self.soon(1000..6000, Happening::Slurm(Step::Kill(id, JobEnd::Preempted)));
            }
            Step::Kill(id, end) => {
                if let Some(job) = self.slurm.jobs.get_mut(&id).filter(|job| job.is_live()) {
                    job.state = JobState::Over(end);
                }
                self.kill_worker(worker_of(id));
            }
        }
    }

    /// That pilot, or any. `grace` is in milliseconds.
    pub fn preempt(&mut self, victim: Option<JobId>, grace: Range<u64>) {
        let running = self.slurm.jobs.iter_mut().filter(|(id, it)| {
            it.state == JobState::Running && !it.preempted && victim.is_none_or(|it| it == **id)
        });
        let Some((&id, job)) = self.random.choice(running.collect::<Vec<_>>()) else { return };
        (job.preempted, job.released) = (true, true);
        self.note("eviction");
        if grace.start > 0 {
            let grace = crate::workers::Step::Apply(scavenge_worker::machine::Event::Grace);
            self.soon(1..100, Happening::Worker(worker_of(id), grace));
        }
        self.soon(grace, Happening::Slurm(Step::End(id)));
    }

    fn answer(&mut self, call: Call) -> Option<Outcome> {
        let fails = self.chance(self.plan.slurm_fails, 6);
        Some(match call {
            Call::Submit(_) if fails && self.random.bool() => {
                Outcome::Submitted(Err(Refusal::NotNow("QOSMaxSubmitJobPerUserLimit".into())))
            }
            Call::Submit(order) => {
                let counts = |it: &&Job| {
                    let is_held = it.is_dependent || it.begins > self.now;
                    it.fleet == order.fleet && it.is_live() && !it.released && !is_held
                };
                let counted = self.slurm.jobs.values().filter(counts).count();
                assert!(
                    counted < self.plan.pilots as usize
                        || order.standby.is_some()
                        || self.slurm.has_lied,
                    "more pilots than asked"
                );
                let id = self.queue(*order);
                Outcome::Submitted(if fails {
                    Err(Refusal::Unanswered("timed out".into()))
                } else {
                    Ok(id)
                })
            }
            Call::List if fails => Outcome::Listed(Err(Refusal::Unanswered(
                "Unable to contact slurm controller".into(),
            ))),
            Call::List => Outcome::Listed(Ok(Listing {
                pilots: self.list(),
                has_live_jobs: !self.slurm.is_empty(),
                is_exact: false,
            })),
            Call::Cancel { mut jobs, only_if_pending, .. } => {
                jobs.retain(|job| !only_if_pending || self.slurm.jobs[job].node.is_none());
                if !fails {
                    jobs.into_iter().for_each(|job| self.step_slurm(Step::End(job)));
                }
                Outcome::Changed(Ok(()))
            }
            Call::HoldBack(..) if fails => {
                Outcome::Changed(Err(Refusal::Unanswered("timed out".into())))
            }
            Call::HoldBack(pilot, time) => {
                let job = self.slurm.jobs.get_mut(&pilot.job).unwrap();
                job.begins = self.now + time.unwrap_or_default();
                job.is_dependent &= time.is_some();
                Outcome::Changed(Ok(()))
            }
            Call::ReadLog(pilot) => {
                let was_warned = self.slurm.jobs.get(&pilot.job).is_some_and(|job| job.preempted);
                Outcome::Log(if was_warned { WARNED.into() } else { String::new() })
            }
            Call::RemoveLog(_) => return None,
        })
    }

    fn queue(
        &mut self,
        PilotOrder { fleet, mut spec, exclude, memory, standby, .. }: PilotOrder,
    ) -> JobId {
        spec.shape.capacity.memory = memory.or(spec.shape.capacity.memory);
        let id = JobId(self.slurm.jobs.len() as u64 + 1);
        let job = Job {
            fleet,
            spec,
            exclude,
            state: JobState::Pending(None),
            node: None,
            preempted: false,
            released: false,
            was_a_standby: standby.is_some(),
            is_dependent: standby.is_some(),
            begins: self.now + standby.unwrap_or_default(),
            submitted: self.now,
        };
        self.slurm.jobs.insert(id, job);
        if self.plan.site.is_none() {
            self.soon(20..4000, Happening::Slurm(Step::Schedule(id)));
        }
        id
    }

    fn list(&mut self) -> Vec<ListedJob> {
        let lies = !self.slurm.last_listing_lied && self.chance(self.plan.slurm_lies, 3);
        self.slurm.last_listing_lied = lies;
        if lies {
            self.note("lie");
            self.slurm.has_lied = true;
            if self.random.bool() {
                return Vec::new();
            }
            // A node is declared dead, and its worker runs on unheard.
            let running =
                self.slurm.jobs.iter_mut().find(|(_, job)| job.state == JobState::Running);
            if let Some((&id, job)) = running {
                job.state = JobState::Over(JobEnd::NodeFailed);
                let returns = self.after(1000..40_000);
                self.workers.entry(worker_of(id)).and_modify(|it| it.cut_off_until = returns);
                self.ledger.unexplained_losses += 1;
                self.soon(20_000..60_000, Happening::Slurm(Step::Kill(id, JobEnd::NodeFailed)));
            }
        }
        let listed = |(&job, it): (&JobId, &Job)| ListedJob {
            job,
            fleet: it.fleet.clone(),
            state: it.state.clone(),
            preempted: it.preempted,
            is_standby: it.is_dependent,
            is_requeued: false,
        };
        self.slurm.jobs.iter().map(listed).collect()
    }

    pub fn try_to_start(&mut self, id: JobId) {
        let fleet = &self.slurm.jobs[&id].fleet;
        let is_ahead = |(other, it): (&JobId, &Job)| {
            it.is_live() && it.fleet == *fleet && (*other < id || it.node.is_some())
        };
        let is_blocked = self.slurm.jobs.iter().any(is_ahead);
        self.slurm.jobs.entry(id).and_modify(|job| job.is_dependent &= is_blocked);
        let job = &self.slurm.jobs[&id];
        if !job.is_pending() || job.is_dependent || job.begins > self.now {
            return;
        }
        let live = self.slurm.jobs.values().filter(|it| it.is_live());
        let unusable = BTreeSet::from_iter(live.flat_map(|it| &it.node).chain(&job.exclude));
        let Some(node) = self.lent_nodes(&job.fleet).find(|node| !unusable.contains(node)) else {
            return;
        };
        let (fleet, spec) = (job.fleet.clone(), job.spec.clone());
        if job.was_a_standby && self.coordinator.is_none() {
            let (fleet, spec, standby) = (fleet.clone(), spec.clone(), Some(Default::default()));
            self.queue(PilotOrder {
                fleet,
                spec,
                exclude: Vec::new(),
                shortest: None,
                memory: None,
                standby,
            });
        }
        self.slurm
            .jobs
            .entry(id)
            .and_modify(|job| (job.state, job.node) = (JobState::Running, Some(node.clone())));
        if let Some(lifetime) = spec.shape.lifetime.map(|it| it.as_millis() as u64) {
            self.soon(
                lifetime + 1000..lifetime + 20_000,
                Happening::Slurm(Step::Kill(id, JobEnd::TimeLimit)),
            );
        }
        self.start_worker(id, node, fleet, &spec);
    }
}
