//! Why a job may wait for ever, in words.

use crate::machine::fleets::Presence;
use crate::machine::parts::Parts;
use crate::machine::plan::dependencies::{Standing, standing};
use crate::machine::plan::{batch_wait, may_run_on};
use crate::machine::tasks::{Batch, Task, Tasks};
use scavenge_common::ids::TaskId;
use scavenge_common::problem::Problem;
use scavenge_common::spec::Condition;
use scavenge_common::time::seconds;
use std::time::Duration;

const LONG_HELD: Duration = seconds(10);

/// The problem of a job whose dependency on `other` can no longer be met.
pub fn broken_dependency(tasks: &Tasks, job: &Batch, other: &Batch) -> Option<Problem> {
    let mut all = job.spec().links.dependencies.on.iter();
    let broken =
        all.find(|it| it.batch == *other.name() && standing(tasks, it) == Standing::Broken)?;
    let awaited = broken.number.map_or(other.name().to_string(), |number| other.label(number));
    let name = job.name();
    Some(match broken.condition {
        Condition::Failed => Problem::tasks(
            format!("{name} waits for {awaited} to fail, and that has succeeded"),
            format!("it is not needed, so `scavenge cancel {name}` or `scavenge remove {name}`"),
        ),
        _ => Problem::tasks(
            format!("{name} waits for {awaited} to succeed, and that has failed or was cancelled"),
            format!("`scavenge retry {awaited}` runs it again; {name} follows by itself"),
        ),
    })
}

pub fn runaway(tasks: &Tasks, job: &Batch) -> Problem {
    let first = job.record.chain.and_then(|chain| tasks.batch(chain.first));
    let beginning = first.map(|it| format!(" that began with {}", it.title())).unwrap_or_default();
    let (id, name) = (job.name(), job.shown_name());
    Problem::tasks(
        format!(
            "job {id} ({name}) is held: the chain of jobs{beginning} has run away, with job after \
             job submitting more and ending within a minute"
        ),
        format!(
            "`scavenge cancel {name}` ends all jobs of that name; if the chain is meant, `scavenge \
             retry {id}` lets it go on"
        ),
    )
}

/// A notice if the job waits for a seat, and each has long been held by a job that may be waiting for
/// one that it has submitted.
pub fn held_up_by_parents(parts: &Parts, job: &Batch) -> Option<Problem> {
    let class = job.classes().next().filter(|_| job.record.chain.is_some())?;
    let fleet = class.options.home.fleet.as_ref();
    let is_coming =
        |name| parts.fleets.pilots().of(name).any(|(_, it)| it.presence() == Presence::Never);
    let is_ready = |job: &Batch| job.counts.waiting > 0 && batch_wait(parts, job).is_none();
    let is_a_parent = |id: TaskId| {
        let since = parts.tasks.task(id).and_then(Task::held_since);
        since.is_some_and(|since| parts.now.since(since) > LONG_HELD)
            && parts.lineage.children_of(id).filter_map(|it| parts.tasks.batch(it)).any(is_ready)
    };
    let workers = parts.roster.workers().filter(|it| may_run_on(&parts.fleets, class, &it.info));
    let mut running = workers.flat_map(|worker| worker.seats.keys()).peekable();
    running.peek().filter(|_| is_ready(job) && !fleet.is_some_and(is_coming))?;
    let remedy = match fleet {
        Some(fleet) => format!("`scavenge pilots scale {fleet} N` with a larger N"),
        None => "`scavenge stop`, then `scavenge resume --slots N` with a larger N,".to_owned(),
    };
    running.all(|attempt| is_a_parent(attempt.task)).then(|| {
        Problem::pool(
            format!(
                "jobs named {} wait for seats that are held by jobs that submitted jobs",
                job.shown_name()
            ),
            format!("if those wait for what they submitted, {remedy} lets them go on"),
        )
    })
}
