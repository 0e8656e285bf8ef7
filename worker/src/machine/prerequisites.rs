//! What an attempt needs before it can start, prepared once and shared.

use super::{Effect, Job};
use scavenge_common::batch::BatchSpec;
use scavenge_common::environment::Environment;
use scavenge_common::ids::BatchId;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::Assignment;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::Failure;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const BATCHES_KEPT: usize = 256;
/// In exclusive mode, a card that MPS holds is closed to all other tasks.
const MPS_IDLE: Duration = seconds(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prerequisite {
    Setup { batch: BatchId, revision: u32 },
    Mps,
}

/// What preparing one has yielded.
#[derive(Debug)]
pub enum Provision {
    /// All that `--setup` left.
    Variables(Environment),
    /// Without a daemon, tasks take turns on the card.
    Mps { daemon: Option<MpsDaemon>, remark: Option<Problem> },
}

#[derive(Debug)]
pub struct MpsDaemon {
    pub pipes: std::path::PathBuf,
    /// What its clients call each of the worker's devices.
    pub tokens: Vec<String>,
    /// How much of a card is the worker's to share out.
    pub percent: f64,
}

/// Why one could not be prepared, and the last that was printed.
pub type Setback = (Failure, String);

impl Prerequisite {
    /// In the order of their preparation: `--setup` may provide what the others need.
    pub(super) fn of(Job { assignment, spec }: &Job) -> impl Iterator<Item = Self> + use<> {
        let (batch, revision) = (assignment.attempt.task.batch, assignment.revision);
        let setup = spec.recipe.setup.is_some().then_some(Self::Setup { batch, revision });
        let mps = (spec.limits.mps && assignment.seat.share > 0).then_some(Self::Mps);
        [setup, mps].into_iter().flatten()
    }
}

struct Entry {
    /// `None` while it is being prepared.
    provision: Option<Arc<Provision>>,
    unused_since: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Prerequisites {
    specs: BTreeMap<BatchId, (u32, Arc<BatchSpec>)>,
    cache: BTreeMap<Prerequisite, Entry>,
}

impl Prerequisites {
    /// The spec that came with the assignment, or with an earlier one of the same revision.
    pub fn spec_of(&mut self, assignment: &mut Assignment) -> Option<Arc<BatchSpec>> {
        let batch = assignment.attempt.task.batch;
        if let Some(spec) = assignment.spec.take() {
            if self.specs.len() >= BATCHES_KEPT {
                self.specs.pop_first();
            }
            self.specs.insert(batch, (assignment.revision, spec));
        }
        let (revision, spec) = self.specs.get(&batch)?;
        (*revision == assignment.revision).then(|| spec.clone())
    }

    /// `None` while the job must wait.
    pub fn ask(
        &mut self,
        job: &Arc<Job>,
        effects: &mut Vec<Effect>,
    ) -> Option<Vec<Arc<Provision>>> {
        let mut provisions = Vec::new();
        for key in Prerequisite::of(job) {
            let entry = self.cache.entry(key).or_insert_with_key(|key| {
                effects.push(Effect::Prepare(key.clone(), job.clone(), provisions.clone()));
                Entry { provision: None, unused_since: None }
            });
            entry.unused_since = None;
            provisions.push(entry.provision.clone()?);
        }
        Some(provisions)
    }

    /// The batches whose `--setup` is running.
    pub fn preparing(&self) -> impl Iterator<Item = BatchId> {
        self.cache.iter().filter_map(|(key, entry)| match key {
            Prerequisite::Setup { batch, .. } if entry.provision.is_none() => Some(*batch),
            _ => None,
        })
    }

    /// A failure is not remembered, so the next attempt tries afresh.
    pub fn settle(&mut self, key: Prerequisite, provision: Option<Arc<Provision>>) {
        match provision {
            Some(_) => self.cache.insert(key, Entry { provision, unused_since: None }),
            None => self.cache.remove(&key),
        };
    }

    /// Releases those that no job needs, and that are not worth keeping.
    pub fn tidy<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a Job>,
        now: Timestamp,
        effects: &mut Vec<Effect>,
    ) {
        if self.cache.is_empty() {
            return;
        }
        let in_use: Vec<Prerequisite> = jobs.flat_map(Prerequisite::of).collect();
        self.cache.retain(|key, entry| {
            if entry.provision.is_none() || in_use.contains(key) {
                entry.unused_since = None;
                return true;
            }
            let unused = now.since(*entry.unused_since.get_or_insert(now));
            let is_kept = match key {
                Prerequisite::Setup { batch, revision } => {
                    self.specs.get(batch).is_some_and(|(known, _)| known == revision)
                }
                Prerequisite::Mps => unused < MPS_IDLE,
            };
            effects.extend((!is_kept).then(|| Effect::Release(key.clone())));
            is_kept
        });
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        Some(self.cache.get(&Prerequisite::Mps)?.unused_since? + MPS_IDLE)
    }
}
