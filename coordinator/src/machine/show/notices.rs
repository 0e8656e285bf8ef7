//! All that `status` and `run` should tell the user.

use super::history::lost_work;
use super::jobs::held_up_by_parents;
use super::obstacle::{Obstacle, Severity};
use super::pilots::{fleets_for, lack_of_a_standby, last_hold, trouble_of};
use super::waits::Obstacles;
use crate::machine::effects::Lane;
use crate::machine::format::{Chore, Files};
use crate::machine::parts::Parts;
use crate::machine::plan::{UNSAVED_EVICTIONS, calls_for};
use crate::machine::tasks::Batch;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::Removal;
use scavenge_common::spec::Options;
use scavenge_common::time::seconds;
use std::collections::BTreeSet;
use std::time::Duration;

const SLOW_SETUP: Duration = seconds(10);
/// A task below both this and `NOTABLE_EVICTIONS` has only had bad luck. It takes more evictions in
/// a batch whose other tasks get through.
const NOTABLE_WASTE: Duration = seconds(900);
const NOTABLE_EVICTIONS: u32 = 5;

/// The notices about these batches and the pool around them, including obstacles of the `least`
/// severity and up.
pub fn notices<'a>(
    parts: &Parts,
    batches: impl Iterator<Item = &'a Batch>,
    obstacles: &Obstacles,
    least: Severity,
) -> Vec<Problem> {
    let mut notices = Vec::new();
    for (hardware, _) in parts.health.quarantines() {
        notices.push(
            Problem::pool(
                format!("{hardware} is quarantined: it failed tasks that succeeded elsewhere"),
                format!(
                    "this ends within an hour, or with `scavenge quarantine lift {}`",
                    hardware.node
                ),
            )
            .about(ProblemKind::Quarantine),
        );
    }
    notices.extend(retired_seats(parts).chain(yielded_gpus(parts)));
    let (mut told_of_jobs, mut looked_at) = (BTreeSet::new(), BTreeSet::new());
    for batch in batches {
        notices.extend(stuck(parts, &Lane::Batch(batch.name().clone())));
        notices.extend(slow_setup(parts, batch));
        notices.extend(batch.record.refusal.clone());
        if batch.counts.unfinished() > 0 {
            notices.extend(remarks_on(parts, batch));
            notices.extend(stranded_in(parts, batch));
            notices.extend(fleets_for(parts, batch).filter_map(lack_of_a_standby));
            notices.extend(fleets_for(parts, batch).filter_map(last_hold));
        }
        notices.extend(loss_in(batch));
        if batch.counts.waiting > 0 {
            // Of a thousand jobs that share a name and wait alike, the first speaks for all.
            let is_news = |it: &&Obstacle| {
                told_of_jobs.insert((batch.shown_name(), it.severity, it.problem.kind))
            };
            let obstacle =
                obstacles.get(batch).filter(|it| it.severity >= least).filter(is_news).cloned();
            if obstacles.get(batch).is_none() && looked_at.insert(batch.shown_name()) {
                notices.extend(held_up_by_parents(parts, batch));
            }
            let troubles = fleets_for(parts, batch).filter_map(|fleet| trouble_of(parts, fleet));
            notices.extend(obstacle.into_iter().chain(troubles).map(|it| it.problem));
        }
    }
    let mut seen = BTreeSet::new();
    notices.retain(|notice| seen.insert((notice.cause.clone(), notice.hint.clone())));
    notices
}

pub fn stuck(parts: &Parts, lane: &Lane) -> Option<Problem> {
    let hint = "mend that; the coordinator keeps trying, and loses nothing";
    Some(Problem::pool(parts.chores.stuck().get(lane)?, hint).about(ProblemKind::StuckFiles))
}

pub fn removals(parts: &Parts) -> Vec<Removal> {
    let removal = |(lane, chore): &(Lane, Chore)| {
        let Chore::Remove { batch, files, .. } = chore else { return None };
        let (is_of_frozen_files, trouble) = (*files != Files::Made, stuck(parts, lane));
        Some(Removal { batch: batch.clone(), is_of_frozen_files, trouble })
    };
    parts.chores.deletions().filter_map(removal).collect()
}

pub fn remarks_on(parts: &Parts, batch: &Batch) -> impl Iterator<Item = Problem> {
    let shares = |options: &Options| options.execution.mps || options.resources.needs.is_a_share();
    let shares =
        shares(batch.options()) || batch.classes.all().iter().any(|it| shares(&it.options));
    let saves = batch.options().saving.saves_processes()
        || batch.classes.all().iter().any(|it| it.options.saving.saves_processes());
    let remarks = parts.roster.remarks().iter().filter(move |it| match it.kind {
        ProblemKind::Unwarned => true,
        ProblemKind::Unsaved => saves,
        _ => shares,
    });
    remarks.cloned().chain(loss_in(batch))
}

/// Names the task that evictions have cost the most, if it may never get through.
fn stranded_in(parts: &Parts, batch: &Batch) -> Option<Problem> {
    let held =
        parts.roster.workers().flat_map(|it| &it.attempts).filter(|it| it.task.batch == batch.id());
    // Evicted tasks are first in line.
    let numbers = batch
        .classes()
        .flat_map(|it| it.ready().take(100))
        .map(|it| it.1)
        .chain(held.map(|it| it.task.number));
    let troubles = numbers.filter_map(|number| Some((number, batch.task(number)?.trouble())));
    let stranded = troubles.filter(|(_, it)| it.unsaved_evictions >= UNSAVED_EVICTIONS);
    let (number, trouble) = stranded.max_by_key(|(number, it)| (it.wasted, *number))?;
    let most = if batch.counts.done == 0 { NOTABLE_EVICTIONS } else { NOTABLE_EVICTIONS * 4 };
    if trouble.wasted < NOTABLE_WASTE && trouble.unsaved_evictions < most {
        return None;
    }
    let cause = format!(
        "{} has been evicted {} times in a row with nothing saved, which has cost {:.2} GPU-hours; \
         its pilots may never live long enough",
        batch.label(number),
        trouble.unsaved_evictions,
        trouble.wasted.as_secs_f64() / 3600.0
    );
    let class = batch.class_of(number)?;
    let hint = match parts.fleets.registry().iter().find(|it| it.is_a_fallback() && calls_for(class, it)) {
        Some(fallback) => format!("it moves to fleet {}", fallback.name()),
        None if class.options.saving.saves_processes() => format!("`scavenge why {}` shows why it is not saved; --save-every saves it sooner", batch.label(number)),
        None if parts.roster.workers().any(|it| !it.yielded.is_empty()) => {
            "make it save and add --checkpoint; if it reaches its GPU through a process that it did \
             not start itself, such as Docker's, that is taken for the owner's"
                .to_owned()
        }
        None if fleets_for(parts, batch).any(|it| it.record.spec.site.scheduler().is_some()) => {
            "make it save and add --checkpoint".to_owned()
        }
        None => {
            "make it save and add --checkpoint; or name a place that does not preempt, as with \
                 --fallback '--partition gpu'"
                .to_owned()
        }
    };
    Some(Problem::tasks(cause, hint).about(ProblemKind::LostWork))
}

fn loss_in(batch: &Batch) -> Option<Problem> {
    batch.record.loss.map(|(number, loss)| lost_work(&batch.label(number), loss))
}

pub fn yielded_gpus(parts: &Parts) -> impl Iterator<Item = Problem> {
    parts.roster.connected().flat_map(|(_, worker)| {
        worker.owners.iter().filter_map(|(at, it)| Some((worker.info.devices.get(*at)?, it))).map(
            |(device, owner)| {
                Problem::pool(
                    format!(
                        "GPU {device} on {} is left to another process that has used it: {owner}",
                        worker.info.node
                    ),
                    "it takes tasks again once it has been idle for a while, which --yield sets",
                )
            },
        )
    })
}

pub fn retired_seats(parts: &Parts) -> impl Iterator<Item = Problem> {
    parts.roster.workers().flat_map(|worker| {
        worker.retired.iter().map(|(attempt, _)| {
            let (task, node) = (parts.tasks.label(attempt.task), &worker.info.node);
            Problem::pool(
                format!("a process of {task} on {node} cannot be killed, so its seat is retired"),
                "a hung file system or GPU driver does this, so tell the administrators; the seat \
                 comes back if the process ends",
            )
        })
    })
}

fn slow_setup(parts: &Parts, batch: &Batch) -> Option<Problem> {
    let (id, name) = (batch.id(), batch.name());
    let preparing = parts.roster.workers().filter(|worker| worker.preparing.contains(&id));
    let waiting = preparing.flat_map(|it| &it.attempts).filter(|it| it.task.batch == id);
    let since = waiting.filter_map(|it| batch.task(it.task.number)?.held_since()).min()?;
    (parts.now.since(since) > SLOW_SETUP).then(|| {
        Problem::pool(
            format!("tasks of {name} are waiting for their --setup, which is still running"),
            format!("what it prints is in the pool's logs/{name}/setup.NODE.log"),
        )
    })
}
