//! What a submission does, said before it is done.

use super::changes::changes_of;
use super::columns::other_columns;
use crate::machine::format::Restart;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::{Admission, resolve};
use crate::machine::tasks::{Batch, Change, Task, Tasks};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Placement, Preview, Submission, SubmitSummary, Unlisted};

const MOST_RANGES: usize = 50;

/// The summary of a submission, but for what its passes over existing tasks add.
pub fn summary_of(tasks: &Tasks, work: &Submission, admission: &Admission) -> SubmitSummary {
    let (old, is_the_users) = (tasks.named(&work.spec.name), work.parent.is_none());
    let (again, keeps_homes) = (admission.listed_again(), work.placement == Placement::AsBefore);
    let current = if admission.redoes { Numbers::new() } else { &again - &admission.stale };
    SubmitSummary {
        numbers: admission.listed.ranges().collect(),
        added: admission.listed.len() - again.len() + those(old, &again, |it| it.is_removed).len(),
        already_done: those(old, &current, Task::is_done).len(),
        fleet: work.spec.options.home.fleet.clone(),
        changes: match is_the_users {
            true => changes_of(tasks, &work.spec, admission, keeps_homes),
            false => Vec::new(),
        },
        warnings: Vec::from_iter(other_columns(tasks, work, admission)),
        unlisted: old.filter(|_| is_the_users).and_then(|it| unlisted(it, &admission.listed)),
        ..SubmitSummary::default()
    }
}

pub fn preview(
    parts @ Parts { tasks, .. }: &Parts,
    mut work: Submission,
) -> Result<Preview, Problem> {
    resolve(parts, &mut work);
    let admission = Admission::of(tasks, &work)?;
    let (old, mut summary) = (tasks.named(&work.spec.name), summary_of(tasks, &work, &admission));
    let again = admission.listed_again();
    let asked_anew = if admission.redoes { &again } else { &admission.stale };
    let redone = those(old, asked_anew, |it| it.admits(&Change::StartOver(Restart::Asked)));
    summary.requeued = (&redone | those(old, &again, |it| it.admits(&Change::Requeue))).len();
    let with_results = those(old, &redone, |it| it.outcome().is_some());
    summary.set_aside.results = with_results.len();
    summary.set_aside.checkpoints = those(old, &redone, Task::has_checkpoint).len();
    let settled = those(old, &(again - redone), |it| it.is_done() || it.run().is_some());
    let has_written = old.is_some_and(|it| !it.sources.written().is_empty());
    let lies_outside = |task: &Task| {
        !work.spec.options.outputs.makes.is_empty()
            || (has_written && task.outcome().is_some_and(|it| !it.has_output))
    };
    Ok(Preview {
        summary,
        to_run: (&admission.listed - settled).ranges().collect(),
        in_place: those(old, &with_results, lies_outside).ranges().collect(),
        numbers: admission.numbers,
    })
}

fn those(batch: Option<&Batch>, numbers: &Numbers, is_meant: impl Fn(&Task) -> bool) -> Numbers {
    let task = |number| batch?.task(number);
    numbers.iter().filter(|it| task(*it).is_some_and(&is_meant)).collect()
}

fn unlisted(batch: &Batch, listed: &Numbers) -> Option<Unlisted> {
    let others = Numbers::from_iter([1..=batch.last_number()]) - listed - batch.abandoned();
    Some(Unlisted {
        first_input: batch.inputs.get(others.first()?)?.value().into(),
        count: others.len(),
        numbers: others.ranges().take(MOST_RANGES).collect(),
    })
}
