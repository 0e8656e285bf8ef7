//! The one function that changes a batch's record.

use crate::machine::format::{BatchRecord, Chain, LearnedMemory, Loss, NotifyReason};
use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::OnChange;
use scavenge_common::protocol::view::Counts;
use scavenge_common::seats::Learned;
use scavenge_common::spec::{BatchSpec, Dependencies, Dependency};
use scavenge_common::text::Text;
use std::sync::Arc;

/// If this many tasks did not fit alone and none has succeeded, what they have shown holds for all
/// that state the same memory.
const MISFITS_THAT_HOLD_FOR_ALL: u32 = 3;

/// What can happen to a batch as a whole.
pub enum BatchChange<'a> {
    /// A submission sets what holds for the whole batch.
    Define(Box<BatchSpec>),
    /// Several tasks have had the same paths as their only outputs.
    NoteOverwritten((u64, Text)),
    /// What workers have prepared for the batch is to be prepared anew.
    Revise,
    /// The batch asks this fleet for so many pilots.
    RequestPilots(&'a Name, u32),
    /// The failures so far no longer pause the batch.
    Forgive,
    /// A task has made the batch, or has changed it.
    Adopt,
    /// The user has submitted the parent batch again.
    FollowParent(OnChange),
    /// A task that added tasks to the batch starts over.
    LoseParent,
    /// An awaited batch is removed after its end.
    StopWaitingFor {
        batch: &'a Name,
        is_done: bool,
        /// The waiting batch's dependencies on it that were met.
        met: Vec<Dependency>,
    },
    /// The job has this place in a chain of jobs.
    SetChain(Chain),

    /// A submission that one of the batch's tasks made through the inbox was refused.
    NoteRefusal(Problem),
    /// The batch's container starts on no worker.
    NoteContainerError(String),
    NoteNotified(Option<NotifyReason>),
    /// A task that stated this much memory has run out of it beside others.
    NoteCrowding {
        stated: Option<u32>,
        fair_share: u32,
    },
    /// A task that stated this much memory has not fitted alone.
    NoteMisfit {
        stated: Option<u32>,
        learned: Learned,
    },
    NoteLoss(u32, Loss),
    NoteTyped(Vec<Text>),
    /// The attempt of this task that was given up has come back.
    TakeBackLoss(u32),
}

impl BatchRecord {
    /// Whether the change is worth storing.
    pub(super) fn admits(&self, change: &BatchChange) -> bool {
        match change {
            // Only a far larger loss takes the place of another, as the user is told of each.
            BatchChange::NoteLoss(_, loss) => self.loss.is_none_or(|(_, known)| {
                loss.took > known.took.saturating_mul(10)
                    || (loss.discarded_a_save && !known.discarded_a_save)
            }),
            BatchChange::TakeBackLoss(task) => self.loss.is_some_and(|(number, _)| number == *task),
            BatchChange::SetChain(chain) => self.chain != Some(*chain),
            BatchChange::NoteTyped(words) => self.typed.as_ref() != Some(words),
            BatchChange::RequestPilots(fleet, size) => self.pilots.get(fleet) != Some(size),
            _ => true,
        }
    }

    /// Makes the change. `counts` are those of the batch's tasks.
    pub(super) fn apply(&mut self, change: BatchChange, counts: Counts) {
        match change {
            BatchChange::Define(spec) => self.define(*spec),
            BatchChange::RequestPilots(fleet, size) => _ = self.pilots.insert(fleet.clone(), size),
            BatchChange::NoteOverwritten(outputs) => self.overwritten = Some(outputs),
            BatchChange::Revise => self.revision += 1,
            BatchChange::NoteTyped(words) => self.typed = Some(words),
            BatchChange::Forgive => {
                (self.forgiven, self.done_before) =
                    (counts.failed, self.done_before.min(counts.done));
                (self.refusal, self.container_failure, self.loss, self.overwritten) =
                    Default::default();
                self.notified.take_if(|it| matches!(it, NotifyReason::NeedsAPerson { .. }));
            }
            BatchChange::Adopt => (self.is_from_task, self.may_change) = (true, false),
            BatchChange::FollowParent(on_change) => {
                self.may_change |= self.is_from_task && on_change != OnChange::Refuse;
            }
            BatchChange::LoseParent => self.may_change = self.is_from_task,
            BatchChange::SetChain(chain) => self.chain = Some(chain),
            BatchChange::StopWaitingFor { batch, is_done, met } => {
                let links = &mut Arc::make_mut(&mut self.spec).links;
                links.after.retain(|other| other != batch || !is_done);
                links.after_any.retain(|other| other != batch);
                links.dependencies.on.retain(|dependency| !met.contains(dependency));
                if links.dependencies.one_is_enough && !met.is_empty() {
                    links.dependencies = Dependencies::default();
                }
            }

            BatchChange::NoteRefusal(problem) => self.refusal = Some(problem),
            BatchChange::NoteContainerError(cause) => self.container_failure = Some(cause),
            BatchChange::NoteNotified(reason) => self.notified = reason,
            BatchChange::NoteCrowding { stated, fair_share } => {
                let known = &mut self.learned_memory(stated).learned;
                known.likely_memory = known.likely_memory.max(fair_share);
            }
            BatchChange::NoteMisfit { stated, learned } if counts.done <= self.done_before => {
                let learned_memory = self.learned_memory(stated);
                learned_memory.misfits += 1;
                if learned_memory.misfits >= MISFITS_THAT_HOLD_FOR_ALL {
                    (learned_memory.learned, learned_memory.misfits) =
                        (learned_memory.learned.and(learned), 0);
                }
            }
            BatchChange::NoteMisfit { .. } => {}
            BatchChange::NoteLoss(task, loss) => self.loss = Some((task, loss)),
            BatchChange::TakeBackLoss(_) => self.loss = None,
        }
    }

    fn define(&mut self, given: BatchSpec) {
        let mut spec =
            BatchSpec { links: given.links, caps: given.caps, ..BatchSpec::clone(&self.spec) };
        // The old attachments are kept, as they serve the tasks that the batch already has.
        spec.attachments.add(&given.attachments);
        if *self.spec != spec {
            (self.spec, self.revision) = (Arc::new(spec), self.revision + 1);
        }
    }

    fn learned_memory(&mut self, stated: Option<u32>) -> &mut LearnedMemory {
        let at =
            self.learned_memory.iter().position(|it| it.stated == stated).unwrap_or_else(|| {
                self.learned_memory.push(LearnedMemory { stated, ..LearnedMemory::default() });
                self.learned_memory.len() - 1
            });
        &mut self.learned_memory[at]
    }
}
