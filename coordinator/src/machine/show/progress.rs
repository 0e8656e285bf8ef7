//! How some tasks are getting on, for the commands that wait for them.

use super::activity::{count_only_seated, seated, stalls};
use super::mixed::mixed;
use super::notices::{notices, remarks_on, retired_seats, yielded_gpus};
use super::obstacle::Severity;
use super::waits::Obstacles;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::dependencies::needless;
use crate::machine::plan::select;
use crate::machine::tasks::Batch;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::Selection;
use scavenge_common::protocol::view::{Counts, Progress};

pub fn progress(parts: &Parts, tasks: &Selection) -> Result<Progress, Problem> {
    let mut progress = Progress {
        workers: parts.roster.connected().count(),
        pending_pilots: parts.fleets.pilots().members().filter(|pilot| pilot.is_pending()).count(),
        ..Progress::default()
    };
    let (mut waiting, mut unfinished) = (Vec::new(), Vec::new());
    let mut selected = select(parts, tasks)?;
    // A job that was to run only after a failure is no trouble, unless it is all that is asked about.
    let needless = needless(&parts.tasks, selected.keys().filter_map(|id| parts.tasks.batch(*id)));
    if (1..selected.len()).contains(&needless.len()) {
        selected
            .retain(|id, _| parts.tasks.batch(*id).is_some_and(|it| !needless.contains(it.name())));
    }
    for (id, numbers) in &selected {
        let Some(batch) = parts.tasks.batch(*id) else { continue };
        let (mut counts, mut seated) = (count(batch, numbers), seated(parts, batch));
        seated.retain(|number| numbers.contains(*number));
        if counts.waiting > 0 {
            waiting.push(batch);
        }
        if counts.unfinished() > 0 {
            unfinished.push(batch);
            progress.typical = progress.typical.max(batch.pace.duration_within(50));
        }
        progress.finishing += count_only_seated(&mut counts, seated.len());
        progress.tasks.add(counts);
        progress.stalls.extend(stalls(parts, batch, &seated));
        progress.refusal = progress.refusal.or(batch.record.refusal.clone());
        progress.snapshots.extend(batch.record.snapshots.clone());
        progress.remarks.extend(remarks_on(parts, batch));
        progress.is_moving_files |= parts.chores.is_keeping(batch.name());
        progress.unreturned_results += batch.totals.unreturned;
    }
    let obstacles = Obstacles::of(parts, unfinished.iter().map(|batch| batch.id()));
    progress.remarks.extend(retired_seats(parts).chain(yielded_gpus(parts)));
    progress.notices = notices(parts, unfinished.into_iter(), &obstacles, Severity::Passing);
    if progress.tasks.running + progress.finishing == 0 {
        let dead_ends: Option<Vec<_>> = waiting.iter().map(|it| obstacles.dead_end(it)).collect();
        progress.dead_end = dead_ends.and_then(|mut all| all.pop());
    }
    progress.mixed.extend(selected.keys().filter_map(|id| mixed(parts, parts.tasks.batch(*id)?)));
    progress.mixed.dedup();
    Ok(progress)
}

fn count(batch: &Batch, numbers: &Numbers) -> Counts {
    if numbers.len() == batch.counts.total() {
        return batch.wanted();
    }
    let mut counts = Counts::default();
    let tasks =
        numbers.iter().filter_map(|number| batch.task(number)).filter(|it| !it.is_abandoned);
    tasks.for_each(|task| *counts.of(task.shown_state()) += 1);
    counts
}
