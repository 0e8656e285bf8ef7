//! What an attempt needs before it can start, prepared once and shared.

use super::work::Variant;
use super::{Effect, Prepared, Work};
use scavenge_common::ids::BatchId;
use scavenge_common::input::Staged;
use scavenge_common::protocol::worker::{Assignment, Revision};
use scavenge_common::spec::{BatchSpec, Container};
use scavenge_common::time::{Timestamp, seconds};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const BATCHES_KEPT: usize = 256;
const FILES_KEPT: usize = 256;
const SETUPS_KEPT: usize = 256;
/// How long an unused MPS daemon is kept. In exclusive mode, a card that MPS holds is closed to all
/// other tasks.
const MPS_IDLE: Duration = seconds(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prerequisite {
    Setup {
        batch: BatchId,
        revision: Revision,
        variant: Variant,
    },
    Mps,
    /// Whether the cards can be shared at all.
    CardModes,
    Container {
        batch: BatchId,
        revision: u32,
        container: Container,
    },
    Staged(Staged),
}

impl Prerequisite {
    /// The work's prerequisites, in the order of their preparation: `--setup` may provide what the
    /// others need.
    pub(super) fn of(work @ Work { assignment, spec }: &Work) -> impl Iterator<Item = Self> {
        let (batch, revision) = (assignment.attempt.task.batch, assignment.revision);
        let setup = spec.recipe.setup.is_some().then_some(Self::Setup {
            batch,
            revision,
            variant: work.variant(),
        });
        let mps = (spec.options.execution.mps && assignment.seat.share > 0).then_some(Self::Mps);
        let container = spec.recipe.container.clone().map(|container| Self::Container {
            batch,
            revision: revision.batch,
            container,
        });
        let modes = assignment.seat.is_a_share().then_some(Self::CardModes);
        [setup, mps, modes, container]
            .into_iter()
            .flatten()
            .chain(assignment.input.staged().map(Self::Staged))
    }
}

struct Entry {
    /// `None` while the prerequisite is being prepared.
    prepared: Option<Arc<Prepared>>,
    unused_since: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Prerequisites {
    specs: BTreeMap<BatchId, (Revision, Arc<BatchSpec>)>,
    cache: BTreeMap<Prerequisite, Entry>,
}

impl Prerequisites {
    /// The spec that came with the assignment, or with an earlier one of the same revision, and
    /// with the task's own options.
    pub fn spec_of(&mut self, assignment: &mut Assignment) -> Option<Arc<BatchSpec>> {
        let batch = assignment.attempt.task.batch;
        if let Some(spec) = assignment.spec.take() {
            if self.specs.len() >= BATCHES_KEPT {
                self.specs.pop_first();
            }
            self.specs.insert(batch, (assignment.revision, spec));
        }
        let (revision, spec) = self.specs.get(&batch)?;
        (*revision == assignment.revision).then(|| match assignment.options.take() {
            Some(own) => {
                Arc::new(BatchSpec { options: Arc::unwrap_or_clone(own), ..BatchSpec::clone(spec) })
            }
            None => spec.clone(),
        })
    }

    /// The work's prerequisites, or `None` while it must wait. The first that is missing starts to
    /// be prepared.
    pub fn ask(
        &mut self,
        work: &Arc<Work>,
        effects: &mut Vec<Effect>,
    ) -> Option<Vec<Arc<Prepared>>> {
        let mut prepared = Vec::new();
        for key in Prerequisite::of(work) {
            let entry = self.cache.entry(key).or_insert_with_key(|key| {
                effects.push(Effect::Prepare(key.clone(), work.clone(), prepared.clone()));
                Entry { prepared: None, unused_since: None }
            });
            entry.unused_since = None;
            prepared.push(entry.prepared.clone()?);
        }
        Some(prepared)
    }

    /// The batches whose `--setup` is running.
    pub fn preparing(&self) -> impl Iterator<Item = BatchId> {
        self.cache.iter().filter_map(|(key, entry)| match key {
            Prerequisite::Setup { batch, .. } if entry.prepared.is_none() => Some(*batch),
            _ => None,
        })
    }

    /// Records the outcome of a preparation. A failure is not remembered, so the next attempt tries
    /// afresh.
    pub fn settle(&mut self, key: Prerequisite, prepared: Option<Arc<Prepared>>) {
        match prepared {
            Some(_) => self.cache.insert(key, Entry { prepared, unused_since: None }),
            None => self.cache.remove(&key),
        };
    }

    /// Releases the prerequisites that no work needs, and that are not worth keeping.
    pub fn tidy<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a Work>,
        cache_bytes: u64,
        now: Timestamp,
    ) -> Vec<Effect> {
        if self.cache.is_empty() {
            return Vec::new();
        }
        let in_use: Vec<Prerequisite> = jobs.flat_map(Prerequisite::of).collect();
        let (mut unwanted, mut files, mut setups) = (Vec::new(), Vec::new(), Vec::new());
        for (key, entry) in &mut self.cache {
            let is_used = entry.prepared.is_none() || in_use.contains(key);
            entry.unused_since = (!is_used).then(|| entry.unused_since.unwrap_or(now));
            match (key, entry.unused_since) {
                (Prerequisite::Staged(file), since) => {
                    files.push((since.map(Reverse), file.bytes, key))
                }
                (_, None) | (Prerequisite::CardModes, _) => {}
                (Prerequisite::Mps, Some(since)) => {
                    unwanted.extend((since + MPS_IDLE <= now).then(|| key.clone()))
                }
                (Prerequisite::Setup { batch, revision, .. }, Some(since)) => {
                    match self
                        .specs
                        .get(batch)
                        .is_some_and(|(known, _)| known.batch == revision.batch)
                    {
                        true => setups.push((Reverse(since), key)),
                        false => unwanted.push(key.clone()),
                    }
                }
                (Prerequisite::Container { batch, revision, container }, _) => {
                    let is_current = self.specs.get(batch).is_some_and(|(known, spec)| {
                        known.batch == *revision
                            && spec.recipe.container.as_ref() == Some(container)
                    });
                    unwanted.extend((!is_current).then(|| key.clone()));
                }
            }
        }
        setups.sort();
        unwanted.extend(setups.into_iter().skip(SETUPS_KEPT).map(|(_, key)| key.clone()));
        // Files in use come first, and then those most lately used.
        files.sort();
        let mut total = 0_u64;
        for (count, (unused_since, bytes, key)) in files.into_iter().enumerate() {
            total = total.saturating_add(bytes);
            if unused_since.is_some() && (total > cache_bytes || count >= FILES_KEPT) {
                unwanted.push(key.clone());
            }
        }
        unwanted
            .iter()
            .filter_map(|key| self.cache.remove(key)?.prepared)
            .map(Effect::Release)
            .collect()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        Some(self.cache.get(&Prerequisite::Mps)?.unused_since? + MPS_IDLE)
    }
}
