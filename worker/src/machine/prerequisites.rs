//! What an attempt needs before it can start, prepared once and shared.

use super::{Effect, Job};
use scavenge_common::batch::BatchSpec;
use scavenge_common::environment::Environment;
use scavenge_common::ids::BatchId;
use scavenge_common::protocol::worker::Assignment;
use std::collections::BTreeMap;
use std::sync::Arc;

const BATCHES_KEPT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prerequisite {
    Setup { batch: BatchId, revision: u32 },
}

impl Prerequisite {
    pub(super) fn of(Job { assignment, spec }: &Job) -> Option<Self> {
        let (batch, revision) = (assignment.attempt.task.batch, assignment.revision);
        spec.recipe.setup.is_some().then_some(Self::Setup { batch, revision })
    }
}

enum Readiness {
    Preparing,
    Ready(Arc<Environment>),
}

#[derive(Default)]
pub(super) struct Prerequisites {
    specs: BTreeMap<BatchId, (u32, Arc<BatchSpec>)>,
    cache: BTreeMap<Prerequisite, Readiness>,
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

    /// `None` while the job must wait; otherwise the variables that were left for it, if any.
    pub fn ask(
        &mut self,
        job: &Job,
        effects: &mut Vec<Effect>,
    ) -> Option<Option<Arc<Environment>>> {
        let Some(key) = Prerequisite::of(job) else { return Some(None) };
        let readiness = self.cache.entry(key).or_insert_with(|| {
            effects.push(Effect::Prepare(key, job.spec.clone()));
            Readiness::Preparing
        });
        match readiness {
            Readiness::Preparing => None,
            Readiness::Ready(variables) => Some(Some(variables.clone())),
        }
    }

    pub fn preparing(&self) -> impl Iterator<Item = BatchId> {
        let unready = self.cache.iter().filter(|(_, it)| matches!(it, Readiness::Preparing));
        unready.map(|(Prerequisite::Setup { batch, .. }, _)| *batch)
    }

    /// A failure is not remembered, so the next attempt tries afresh.
    pub fn settle(
        &mut self,
        key: Prerequisite,
        left: Option<Arc<Environment>>,
        in_use: &[Prerequisite],
    ) {
        match left {
            Some(variables) => self.cache.insert(key, Readiness::Ready(variables)),
            None => self.cache.remove(&key),
        };
        self.cache.retain(|key @ Prerequisite::Setup { batch, revision }, _| {
            in_use.contains(key)
                || self.specs.get(batch).is_some_and(|(known, _)| known == revision)
        });
    }
}
