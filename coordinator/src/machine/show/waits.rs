//! A [`Wait`] in words.

use super::obstacle::Obstacle;
use super::obstacle::Severity::{Final, Passing, Routine};
use super::seats::lack_of_seats;
use super::{jobs, pipeline};
use crate::machine::parts::Parts;
use crate::machine::plan::has_ended;
use crate::machine::plan::{
    Place, Search, UNSAVED_EVICTIONS, Wait, batch_wait, blocker, can_start, culprits, dependencies,
    reserved_ahead_of,
};
use crate::machine::tasks::{Batch, Class, State};
use scavenge_common::ids::BatchId;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::counted;
use scavenge_common::time::brief;
use std::collections::BTreeMap;

const MOST_TASKS_LOOKED_AT: usize = 1000;
const ISOLATED: &str = "kept apart for a while from other tasks whose workers were lost";

/// For some batches, what keeps all of their waiting tasks from starting.
pub struct Obstacles<'a> {
    search: Search<'a>,
    by_batch: BTreeMap<BatchId, Obstacle>,
    /// For each batch that waits for others, the last link of that chain.
    last_links: BTreeMap<BatchId, WaitStep>,
}

/// One batch's wait for another.
#[derive(Clone)]
struct WaitStep {
    waiter: BatchId,
    obstacle: Obstacle,
}

impl<'a> Obstacles<'a> {
    pub fn of(parts: &'a Parts, batches: impl IntoIterator<Item = BatchId>) -> Self {
        let (by_batch, last_links) = Default::default();
        let mut all = Self { search: Search::new(parts), by_batch, last_links };
        // In this order each obstacle is worked out once, from those of the batches that its batch
        // awaits.
        for id in parts.after.in_order(batches, |id| dependencies::awaited(&parts.tasks, id)) {
            if let Some(obstacle) = parts.tasks.batch(id).and_then(|batch| all.find(batch)) {
                all.by_batch.insert(id, obstacle);
            }
        }
        all
    }

    pub fn get(&self, batch: &Batch) -> Option<&Obstacle> {
        self.by_batch.get(&batch.id())
    }

    /// The batch's problem, if only the user can let its waiting tasks start.
    pub fn dead_end(&self, batch: &Batch) -> Option<Problem> {
        self.get(batch).filter(|it| it.is_final()).map(|it| it.problem.clone())
    }

    /// What would end the wait of one task.
    pub fn remedy(&self, batch: &Batch, number: u32) -> Option<Problem> {
        if batch
            .class_of(number)
            .is_some_and(|class| self.wait(class, number) == Some(Wait::StepBefore))
        {
            let tasks = &self.search.parts.tasks;
            let culprit = blocker(tasks, batch, number).culprit()?;
            return pipeline::blocked_by_failure(
                tasks,
                batch,
                (1, [number].into_iter()),
                [culprit].into(),
            );
        }
        self.get(batch).map(|obstacle| obstacle.problem.clone())
    }

    /// The task's wait as placement finds it, which looks at free seats first and reservations
    /// second.
    fn wait(&self, class: Class, number: u32) -> Option<Wait> {
        let wait = |reserved: &[_]| {
            can_start(&self.search, class, number, Place::FreeSeats(reserved)).err()
        };
        wait(&[]).or_else(|| wait(&reserved_ahead_of(self.search.parts, class, number)))
    }

    /// The one reason for which a task of the class waits.
    pub fn reason(&self, class: Class, number: u32) -> Option<String> {
        let (parts, batch, task) = (self.search.parts, class.batch, class.batch.task(number)?);
        let wait = match (&task.state, self.get(batch)) {
            (State::Publishing(_), _) => {
                return Some("finished; a coordinator has yet to publish it".into());
            }
            (State::Spare { worker, .. }, _) => {
                return Some(format!(
                    "is next in line on {}",
                    parts.roster.get(*worker)?.info.node
                ));
            }
            (State::Waiting(_), Some(Obstacle { problem, .. })) if !batch.is_held(number) => {
                return problem.cause.lines().next().map(String::from);
            }
            (State::Waiting(_), _) => self.wait(class, number),
            _ => return None,
        };
        Some(match (wait, class.options.execution.gang) {
            (Some(Wait::StepBefore), _) => pipeline::reason(&parts.tasks, batch, number),
            (Some(Wait::Backoff(time)), _) => {
                format!("retries in {}", brief(time.since(parts.now)))
            }
            (Some(Wait::Capped), _) => "waits, as --max-running allows no more at once".into(),
            (Some(Wait::NoWorker), _) => "waits for a worker that can run it".into(),
            (Some(Wait::Elsewhere), _) => {
                "waits to make its last try away from where it failed".into()
            }
            (Some(Wait::FittingNode), _) => "waits a while for a node like the one that it was saved on".into(),
            (Some(Wait::Isolated), _) => format!("is {ISOLATED}"),
            (Some(Wait::Reserved), _) => "the free seats are kept for a more urgent task".into(),
            (Some(Wait::Unfit), _) => {
                "the free seats are about to go, or are set aside after failures or for their owners".into()
            }
            (Some(Wait::OtherFleet), _) if task.trouble().unsaved_evictions >= UNSAVED_EVICTIONS => {
                "waits for the fallback, as evictions keep it from finishing".into()
            }
            (Some(Wait::OtherFleet), _) => "the free seats are the fallback's".into(),
            (Some(Wait::Busy), Some(size)) => {
                format!("waits for {} at once", counted(size, "seat"))
            }
            (Some(Wait::Busy), None) => "waits for a seat".into(),
            // Every other wait is its whole batch's, and is an obstacle.
            (Some(_), _) => self.get(batch)?.problem.cause.lines().next()?.into(),
            (None, _) => "is about to start".into(),
        })
    }

    fn find(&mut self, batch: &Batch) -> Option<Obstacle> {
        let (search, name) = (&self.search, batch.name());
        // Tasks are sampled from each class, so that no class that could go on is missed.
        let each = (MOST_TASKS_LOOKED_AT / batch.classes.all().len().max(1)).max(1);
        let ready = batch
            .classes()
            .map(|class| (class, Vec::from_iter(class.ready().take(each).map(|it| it.1))));
        let ready = ready.filter(|(_, tasks)| !tasks.is_empty());
        let shared = || {
            let tasks = ready
                .clone()
                .flat_map(|(class, tasks)| tasks.into_iter().map(move |it| (class, it)));
            let mut waits = tasks.map(|(class, number)| {
                can_start(search, class, number, Place::FreeSeats(&[])).err()
            });
            let first = waits.next()?.filter(|it| matches!(it, Wait::NoWorker | Wait::Isolated))?;
            waits.all(|other| other.as_ref() == Some(&first)).then_some(first)
        };
        Some(match batch_wait(search.parts, batch).or_else(shared)? {
            Wait::Stopped => Final
                .because("the pool is stopped", "`scavenge resume` starts it again")
                .about(ProblemKind::Stopped),
            Wait::DiskFull => Passing.of(full_disk(search.parts)).about(ProblemKind::DiskFull),
            Wait::Paused if batch.has_run_away() => {
                Final.of(jobs::runaway(&search.parts.tasks, batch)).about(ProblemKind::Paused)
            }
            Wait::AwaitsRemoved(removed) if batch.spec().job_name().is_some() => Final
                .because(
                    format!("{name} waits for {removed}, which was removed"),
                    format!("`scavenge cancel {name}`, and submit it again"),
                )
                .about(ProblemKind::Awaits),
            Wait::Paused => Final.of(pause_of(batch)).about(ProblemKind::Paused),
            Wait::AwaitsRemoved(removed)
                if batch.spec().links.after_each.iter().any(|it| it.batch == removed) =>
            {
                Final
                    .because(
                        format!("{name} needs the results of batch {removed}, which was removed"),
                        format!("submit {removed} again, or {name} without --after-each"),
                    )
                    .about(ProblemKind::Awaits)
            }
            Wait::AwaitsRemoved(removed) => Final
                .because(
                    format!("{name} waits for batch {removed}, which was removed unfinished"),
                    format!("submit {removed} again, or {name} without that --after"),
                )
                .about(ProblemKind::Awaits),
            Wait::Awaits(others) => self.wait_for(batch, &others)?.about(ProblemKind::Awaits),
            Wait::StepBefore => self.wait_for_steps(batch)?,
            Wait::Clearing => Routine.because(
                format!("{name} waits while its tasks are changed, or its old results moved away"),
                "it starts when that is done",
            ),
            Wait::NoWorker => {
                let mut lacks = ready.map(|(class, tasks)| lack_of_seats(search, class, &tasks));
                let is_final = |it: &Option<Obstacle>| it.as_ref().is_some_and(Obstacle::is_final);
                // The batch is at a dead end only if each of its classes is.
                let first = lacks.next()?;
                let lighter = if is_final(&first) { lacks.find(|it| !is_final(it)) } else { None };
                lighter.unwrap_or(first)?.about(ProblemKind::NoWorker)
            }
            Wait::Isolated => Passing.because(
                format!("tasks of {name} are {ISOLATED}"),
                "that shows whether a task kills its worker; they start one after another, with no \
                 help from you",
            ),
            Wait::Backoff(_)
            | Wait::FittingNode
            | Wait::Capped
            | Wait::Elsewhere
            | Wait::Reserved
            | Wait::Unfit
            | Wait::OtherFleet
            | Wait::Busy => {
                return None;
            }
        })
    }

    /// The obstacle for a batch whose waiting tasks all wait for the step before.
    fn wait_for_steps(&self, batch: &Batch) -> Option<Obstacle> {
        let tasks = &self.search.parts.tasks;
        let other = match culprits(tasks, batch) {
            Ok(culprits) => {
                let all = (batch.counts.waiting, batch.held_back());
                return Some(Final.of(pipeline::blocked_by_failure(tasks, batch, all, culprits)?));
            }
            Err(other) => other,
        };
        let mut theirs = self
            .get(other)
            .filter(|it| other.counts.running == 0 && it.severity > Routine)?
            .clone();
        theirs
            .problem
            .cause
            .insert_str(0, &format!("{} waits for {}, and ", batch.name(), other.title()));
        Some(theirs.about(ProblemKind::Awaits))
    }

    /// The obstacle for a batch that waits for `others`. Only the first and the last link of a
    /// chain are named, so that the message does not grow with the chain.
    fn wait_for(&mut self, batch: &Batch, others: &[BatchId]) -> Option<Obstacle> {
        let others = others.iter().filter_map(|id| self.search.parts.tasks.batch(*id));
        let links = others.map(|other| (other, self.last_link(batch, other)));
        let severity = |(_, link): &(&Batch, WaitStep)| link.obstacle.severity;
        let (next, last) = match batch.spec().links.dependencies.one_is_enough {
            true => links.min_by_key(severity)?,
            false => links.max_by_key(severity)?,
        };
        let mut obstacle = last.obstacle.clone();
        if last.waiter != batch.id() {
            let gap = if last.waiter == next.id() { "" } else { "in the end " };
            let first = format!("{} waits for {}, and {gap}", batch.name(), next.title());
            obstacle.problem.cause.insert_str(0, &first);
        }
        self.last_links.insert(batch.id(), last);
        Some(obstacle)
    }

    fn last_link(&self, waiter: &Batch, other: &Batch) -> WaitStep {
        let (name, counts) = (other.name(), other.counts);
        if let Some(problem) = jobs::broken_dependency(&self.search.parts.tasks, waiter, other) {
            return WaitStep { waiter: waiter.id(), obstacle: Final.of(problem) };
        }
        let cause = format!("{} waits for {}", waiter.name(), other.title());
        let further = self.last_links.get(&other.id());
        let mixed = has_ended(&self.search.parts.tasks, other)
            .then(|| super::mixed::mixed(self.search.parts, other))
            .flatten();
        let obstacle = match (&other.record.refusal.clone().or(mixed), further, self.get(other)) {
            (Some(Problem { cause: refusal, hint, .. }), ..) => {
                Final.of(Problem::tasks(format!("{cause}, and {refusal}"), hint))
            }
            _ if counts.unfinished() == 0 => {
                let ended = counted(counts.failed + counts.cancelled, "task");
                Final.of(Problem::tasks(
                    format!("{cause}, of which {ended} failed or cancelled"),
                    format!(
                        "`scavenge retry {name}` runs them again; {} follows by itself",
                        waiter.name()
                    ),
                ))
            }
            (_, Some(link), _) if counts.running == 0 => return link.clone(),
            (.., Some(own)) if counts.running == 0 => {
                let mut own = own.clone();
                own.problem.cause.insert_str(0, &format!("{cause}, and "));
                own
            }
            _ => Routine.because(cause, "it starts when that one is done"),
        };
        WaitStep { waiter: waiter.id(), obstacle }
    }
}

fn pause_of(batch: &Batch) -> Problem {
    if let Some(cause) = &batch.record.container_failure {
        return Problem::tasks(
            format!("batch {} is paused, as its container cannot start: {cause}", batch.name()),
            "if a module provides the runtime, add --setup 'module load apptainer'; then run the \
             same command again",
        );
    }
    if let Some((_, path)) = &batch.record.overwritten {
        return Problem::tasks(
            format!("batch {} is paused, as its tasks overwrite each other's {path}", batch.name()),
            "have each task write to {out}, or to a path with its input in it, and run the command again; if \
                 that file is no result, add --no-trace",
        );
    }
    let mut failed = batch.touched_tasks().filter(|(_, task)| task.state == State::Failed);
    let example = failed.next().map(|(number, task)| {
        let error = task.trouble().error.as_deref().unwrap_or_default();
        format!("\n{}: {error}", batch.label(number))
    });
    let why = match batch.spec().caps.max_failures {
        Some(most) => format!("--max-failures is {most}"),
        None => "none has succeeded".to_owned(),
    };
    Problem::tasks(
        format!(
            "batch {} is paused: {} failed and {why}{}",
            batch.name(),
            counted(batch.counts.failed, "task"),
            example.unwrap_or_default()
        ),
        format!(
            "mend the cause, then run the same command or `scavenge retry {}`; --max-failures 0 never pauses",
            batch.name()
        ),
    )
}

fn full_disk(parts: &Parts) -> Problem {
    let mut problem = Problem::pool(
        "the pool's disk or quota is full, so no task starts",
        "free some space, as with `scavenge clean` or `scavenge remove BATCH`; the work then goes on by itself",
    );
    if let Some((task, bytes)) = parts.space.filler()
        && parts.tasks.task(task).is_some()
    {
        let (task, bytes) = (parts.tasks.label(task), bytesize::ByteSize(bytes));
        problem.cause += &format!("; {task} alone had written {bytes}");
    }
    problem
}
