//! Results and what they were made from, for the commands that check them.

use super::rows::following;
use crate::machine::parts::Parts;
use crate::machine::plan::{family, select};
use crate::machine::tasks::{Batch, State, Task};
use scavenge_common::ids::{Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::receipts::{BatchFacts, BatchReceipts, DoneTask};
use std::collections::BTreeMap;

const TASKS_PER_PAGE: usize = 2000;

/// A page of done tasks. The shell must fill in the sets, and each `own` that is present.
pub fn page(
    parts: &Parts,
    tasks: &Selection,
    all: bool,
    after: Option<TaskId>,
) -> Result<Vec<BatchReceipts>, Problem> {
    let (mut page, mut room) = (Vec::new(), TASKS_PER_PAGE);
    for (batch, numbers) in following(parts, select(parts, tasks)?, after) {
        let (mut tasks, mut specs, doubts) =
            (Vec::new(), BTreeMap::new(), Doubts::of(parts, batch));
        for (number, task) in numbers.iter().filter_map(|it| Some((it, batch.task(it)?))) {
            let State::Done(outcome) = task.state else { continue };
            let (provenance, doubt) =
                (task.provenance.as_deref().cloned().unwrap_or_default(), doubts.about(task));
            if !(all || provenance.has_own || outcome.has_output || doubt.is_some()) {
                continue;
            } else if tasks.len() == room {
                break;
            }
            let group = batch.groups.id_of(number);
            specs.entry(group).or_insert_with(|| batch.whole_spec_of(number).into());
            let gpus = batch
                .spec_of(number)
                .options
                .resources
                .needs
                .gpus
                .map_or(1.0, |it| f64::from(it) / f64::from(scavenge_common::seats::WHOLE_GPU));
            tasks.push(DoneTask {
                number,
                attempt: task.accepted,
                group,
                gpu_seconds: if task.provenance.is_some() {
                    provenance.gpu_seconds
                } else {
                    (outcome.took.as_secs_f64() * gpus) as u32
                },
                sets: provenance.sets,
                own: provenance.has_own.then(Vec::new),
                extent: outcome.has_output.then_some(outcome.extent),
                doubt,
            });
        }
        room -= tasks.len();
        if !tasks.is_empty() {
            page.push(BatchReceipts {
                id: batch.id(),
                name: batch.name().clone(),
                tasks,
                specs,
                sets: Vec::new(),
            });
        }
        if room == 0 {
            break;
        }
    }
    Ok(page)
}

/// What speaks against a batch's results, and is in no receipt.
struct Doubts {
    /// Whether a parent may yet add the batch's tasks again, which computes the stale ones anew.
    may_be_added_again: bool,
    /// An awaited batch with results that have receipts, and so are newer than any that has none.
    newer: Option<Name>,
}

impl Doubts {
    fn of(Parts { tasks, lineage, after, .. }: &Parts, batch: &Batch) -> Self {
        let may_add_them = |parent| {
            tasks.batch(parent).is_some_and(|it| it.counts.unfinished() > 0)
                && lineage.child_batches_of(parent).contains(&batch.id())
        };
        let mut awaited = after.awaited_by(batch.id()).filter_map(|(id, _)| tasks.batch(id));
        let newer = awaited.find(|it| it.totals.receipts > 0).map(|it| it.name().clone());
        Self { may_be_added_again: lineage.parents().any(may_add_them), newer }
    }

    fn about(&self, task: &Task) -> Option<String> {
        if task.is_stale && !self.may_be_added_again {
            return Some("the task that added it, or the step before it, has been redone".into());
        }
        self.newer
            .as_ref()
            .filter(|_| task.provenance.is_none())
            .map(|it| format!("batch {it} has newer results"))
    }
}

pub fn facts(parts: &Parts) -> BTreeMap<Name, BatchFacts> {
    let facts = |batch: &Batch| {
        // A chain of jobs is a large family, and none of them is held to its receipt.
        let relatives = if batch.spec().is_job_script() {
            [batch.id()].into()
        } else {
            family(parts, batch.id())
        };
        let family = relatives
            .into_iter()
            .filter_map(|it| Some(parts.tasks.batch(it)?.name().clone()))
            .collect();
        let written = batch.sources.written().iter().copied().collect();
        (batch.name().clone(), BatchFacts { version: batch.version(), written, family })
    };
    parts.tasks.batches().map(facts).collect()
}
