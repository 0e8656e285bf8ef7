//! Jobs that jobs submit: whether a chain of them has run away, and whether a call is a repeat.

use crate::machine::format::Chain;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, SIGN_OF_WORK, Task};
use scavenge_common::ids::{BatchId, TaskId};
use scavenge_common::protocol::client::Submission;
use scavenge_common::spec::BatchSpec;

const QUICK_LINKS_THAT_STOP: u32 = 100;
/// A chain that branches gets wide long before it gets deep. It is stopped when this many of its
/// unfinished jobs come after two quick links or more.
const BRANCHES_THAT_STOP: usize = 1000;
/// So many quick links between different scripts are more likely a loop than a pipeline.
const LONGEST_QUICK_PIPELINE: u32 = 4;

/// The place in its chain of a job that the task `parent` submits now.
pub fn next_link(parts: &Parts, parent: TaskId, spec: &BatchSpec) -> Option<Chain> {
    let batch = parts.tasks.batch(parent.batch)?;
    let task = batch.task(parent.number)?;
    let (first, before) =
        batch.record.chain.map_or((batch.id(), 0), |it| (it.first, it.quick_links));
    let has_worked = task.held_since().is_some_and(|it| parts.now.since(it) >= SIGN_OF_WORK);
    let quick_links = if has_worked { 0 } else { before + 1 };
    let is_itself = spec.script().map(|it| &it.text) == batch.spec().script().map(|it| &it.text);
    let is_too_wide = || {
        let is_a_branch = |it: &&Batch| {
            it.counts.unfinished() > 0
                && it.record.chain.is_some_and(|it| it.first == first && it.quick_links >= 2)
        };
        parts.tasks.batches().filter(is_a_branch).count() >= BRANCHES_THAT_STOP
    };
    let may_loop = quick_links >= if is_itself { 2 } else { LONGEST_QUICK_PIPELINE };
    let is_stopped = quick_links >= QUICK_LINKS_THAT_STOP || (may_loop && is_too_wide());
    Some(Chain { first, setbacks: task.setbacks(), quick_links, is_stopped })
}

/// The job that `parent` submitted with this very call before it was evicted or failed, if that job
/// still waits for its dependencies. Without this, each eviction would double a chain whose jobs submit
/// their successors as they start.
pub fn repeated_call(parts: &Parts, parent: TaskId, work: &Submission) -> Option<BatchId> {
    let links = &work.spec.links;
    let setbacks = parts.tasks.task(parent)?.setbacks();
    if setbacks == 0 || (links.dependencies.is_empty() && links.after_each.is_none()) {
        return None;
    }
    let is_a_repeat = |job: &&Batch| {
        let has_started = |(_, task): (u32, &Task)| task.attempts.latest() > 0;
        job.record.chain.is_some_and(|it| it.setbacks < setbacks)
            && job.counts.waiting == job.counts.total()
            && !job.touched_tasks().any(has_started)
            && job.inputs.all() == &work.inputs
            && is_the_same_call(job.spec(), &work.spec)
    };
    let jobs = parts.lineage.children_of(parent).filter_map(|id| parts.tasks.batch(id));
    jobs.into_iter().find(is_a_repeat).map(Batch::id)
}

fn is_the_same_call(old: &BatchSpec, new: &BatchSpec) -> bool {
    // A script that submits `$0` names the copy that its attempt runs.
    let call = |it: &BatchSpec| {
        let script = it.script().map(|it| (it.text.clone(), it.streams.clone()));
        let arguments = Vec::from_iter(it.recipe.command.iter().skip(1).cloned());
        (script, arguments, it.recipe.folder.clone(), it.recipe.variables.clone())
    };
    call(old) == call(new)
        && (&old.links, &old.environment) == (&new.links, &new.environment)
        && (&old.options, &old.caps) == (&new.options, &new.caps)
        && old.job_name() == new.job_name()
}
