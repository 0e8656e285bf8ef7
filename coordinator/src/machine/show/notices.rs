//! All that `status` and `run` should tell the user.

use super::history::lost_work;
use super::obstacle::Gravity;
use super::pilots::{fleets_for, trouble_of};
use super::waits::Obstacles;
use crate::machine::effects::Lane;
use crate::machine::format::{Chore, Files};
use crate::machine::parts::Parts;
use crate::machine::tasks::Batch;
use scavenge_common::problem::{Kind, Problem};
use scavenge_common::protocol::client::Removal;
use scavenge_common::time::seconds;
use std::collections::BTreeSet;
use std::time::Duration;

const SLOW_SETUP: Duration = seconds(10);

/// Of these batches and of the pool around them, with the obstacles of the `least` gravity and up.
pub fn notices<'a>(
    parts: &Parts,
    batches: impl Iterator<Item = &'a Batch>,
    obstacles: &Obstacles,
    least: Gravity,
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
            .about(Kind::Quarantine),
        );
    }
    notices.extend(retired_seats(parts));
    for batch in batches {
        notices.extend(stuck(parts, &Lane::Batch(batch.name().clone())));
        notices.extend(slow_setup(parts, batch));
        notices.extend(batch.record.refusal.clone());
        if batch.counts.unfinished() > 0 {
            notices.extend(remarks_on(parts, batch));
        }
        notices.extend(loss_in(batch));
        if batch.counts.waiting > 0 {
            let obstacle = obstacles.get(batch).filter(|it| it.gravity >= least).cloned();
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
    Some(Problem::pool(parts.chores.stuck().get(lane)?, hint).about(Kind::StuckFiles))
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
    let shares = batch.limits().mps || batch.limits().needs.is_a_share();
    let remarks = if shares { parts.roster.remarks() } else { &[] };
    remarks.iter().cloned().chain(loss_in(batch))
}

fn loss_in(batch: &Batch) -> Option<Problem> {
    batch.record.loss.map(|(number, loss)| lost_work(&batch.label(number), loss))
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
