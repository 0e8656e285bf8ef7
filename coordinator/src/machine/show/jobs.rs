//! Why a job waits for ever, in words.

use crate::machine::plan::dependencies::{Standing, standing};
use crate::machine::tasks::{Batch, Tasks};
use scavenge_common::problem::Problem;
use scavenge_common::spec::Condition;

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
