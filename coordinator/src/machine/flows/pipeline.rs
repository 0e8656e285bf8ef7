//! Keeping each step of a pipeline in line with the one before it.

use crate::machine::effects::Outbox;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::previous;
use crate::machine::tasks::{Batch, Task};
use scavenge_common::ids::{BatchId, TaskId};
use scavenge_common::input::InputList;

/// Holds back the batch's tasks, from number `first` on, whose task in the step before is not done,
/// and lets the others go.
pub fn hold_from(parts: &mut Parts, batch: BatchId, first: u32) {
    let last = parts.tasks.batch(batch).map_or(0, Batch::last_number);
    (first..=last).for_each(|number| hold_if_early(parts, TaskId { batch, number }));
}

fn hold_if_early(parts: &mut Parts, id: TaskId) {
    let Some(batch) = parts.tasks.batch(id.batch) else { return };
    let before = previous(&parts.tasks, batch, id.number).and_then(|(it, number)| it.task(number));
    let is_early = batch.spec().links.after_each.is_some() && !before.is_some_and(Task::is_done);
    parts.tasks.hold(id, is_early);
}

/// Holds back or lets go the successors of a task that has become done, or is done no longer.
pub fn update_successors(parts: &mut Parts, id: TaskId) {
    for batch in parts.after.next_steps(id.batch) {
        let numbers = successors(parts, id.batch, [id.number], batch);
        numbers.iter().for_each(|number| hold_if_early(parts, TaskId { batch, number }));
    }
}

/// The tasks of the next `step` that have the same inputs as these tasks of `batch`.
pub fn successors(
    parts: &Parts,
    batch: BatchId,
    numbers: impl IntoIterator<Item = u32>,
    step: BatchId,
) -> Numbers {
    let both = parts.tasks.batch(batch).zip(parts.tasks.batch(step));
    both.map(|(batch, step)| step.inputs.alike(&batch.inputs, numbers)).unwrap_or_default()
}

/// Gives the batch's `new` inputs to the later steps that take them.
pub fn forward_inputs(parts: &mut Parts, out: &mut Outbox, id: BatchId, new: &InputList) {
    let mut unvisited = parts.after.next_steps(id);
    while let Some(id) = unvisited.pop() {
        let takes_them =
            |it: &&Batch| it.spec().links.after_each.as_ref().is_some_and(|it| it.gives_inputs);
        let Some(step) = parts.tasks.batch(id).filter(takes_them) else { continue };
        let (lacking, first) = (step.inputs.lacking(new), step.last_number() + 1);

        let (spec, last) = (step.latest().clone(), step.last_number() + lacking.len() as u32);
        parts.tasks.regroup(id, &Numbers::from_iter([first..=last]), spec, out);
        parts.tasks.append(id, lacking, out);
        hold_from(parts, id, first);
        unvisited.extend(parts.after.next_steps(id));
    }
}
