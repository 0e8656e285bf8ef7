//! Starting the tasks that `plan` picks, and telling their workers.

use super::apply::change;
use super::jobs;
use super::restart;
use crate::machine::effects::Outbox;
use crate::machine::format::Gang;
use crate::machine::parts::Parts;
use crate::machine::plan::family;
use crate::machine::plan::{
    PlacementRound, Start, can_gather, next_copy, previous, spares_lacking,
};
use crate::machine::tasks::{Batch, Change, Hold, HoldKind, Run, RunKind};
use scavenge_common::ids::{JobId, TaskId};
use scavenge_common::protocol::worker::Background;
use scavenge_common::protocol::worker::{Assignment, Folders, Revision, ToWorker};
use std::collections::BTreeSet;

/// Data that keeps changing must not keep a task from ever ending. Its result is then mixed.
const MOST_RESTARTS: u32 = 3;
const MOST_WRITTEN: usize = 20_000;

pub fn place(parts: &mut Parts, out: &mut Outbox) {
    jobs::cancel_if_broken(parts, out);
    let mut round = PlacementRound::new(parts);
    parts.seating.release_all_but(round.batches());
    while let Some(start) = round.next(parts) {
        let ahead = round.ahead_of(&start, parts);
        for (batch, needs, seats) in ahead.new {
            parts.seating.reserve(batch, needs, seats, parts.now);
        }
        if let Some(start) = round.beside(start, &ahead.batches, parts) {
            seat(parts, out, start);
        }
    }
    for (worker, batch, count) in spares_lacking(parts, round.blocked(parts)) {
        for _ in 0..count {
            let Some(id) = round.next_spare(parts, batch, worker) else { break };
            begin(parts, out, id, Change::SendAhead { worker, now: parts.now });
        }
    }
    while let Some((id, seat)) =
        next_copy(parts, round.blocked(parts).filter(|it| can_gather(parts, *it)))
    {
        begin(parts, out, id, Change::StartCopy { seat, now: parts.now });
    }
    parts.seating.end_round(round.waits_for_time(), parts.now);
}

fn seat(parts: &mut Parts, out: &mut Outbox, start: Start) {
    let id = start.task();
    let Some(class) = parts.tasks.class_of(id) else { return };
    let (options, works_in_place) =
        (class.options.clone(), class.batch.spec().works_in_place(class.options));
    let kind = match options.execution.gang {
        Some(_) => RunKind::Gang(Gang::new(&start.seats)),
        None => RunKind::Alone(start.seats[0]),
    };
    parts.seating.release(id.batch, options.resources.needs);
    begin(
        parts,
        out,
        id,
        Change::Start { run: Run { since: parts.now, kind }, options: &options, works_in_place },
    );
}

fn begin(parts: &mut Parts, out: &mut Outbox, id: TaskId, how: Change) {
    let lacks_an_id = |it: &Batch| {
        !it.spec().is_job_script() && it.task(id.number).is_some_and(|task| task.job_id == 0)
    };
    if parts.tasks.batch(id.batch).is_some_and(lacks_an_id) {
        let job = parts.tasks.take_job_ids(1, parts.now, out);
        parts.tasks.change(id, Change::NoteJobId(job.0 as u32), out);
    }
    for hold in change(parts, out, id, how).map(|moved| moved.held).unwrap_or_default() {
        send(parts, out, id, hold);
    }
    restart::note_start(parts, out, id);
}

/// Tells a worker to run its part of an attempt.
pub(super) fn send(parts: &mut Parts, out: &mut Outbox, id: TaskId, hold: Hold) {
    let Some((class, task)) = parts.tasks.class_of(id).zip(parts.tasks.task(id)) else { return };
    let batch = class.batch;
    let Some((input, folders)) = batch.inputs.get(id.number).zip(task.attempts.folders()) else {
        return;
    };
    if hold.kind == HoldKind::Ended {
        return;
    }
    let group = batch.groups.of(id.number);
    let revision = Revision { batch: batch.record.revision, context: group.context };
    let lacks_spec = parts.roster.note_spec_sent(hold.worker, id.batch, revision);
    let before = previous(&parts.tasks, batch, id.number);
    let awaited =
        parts.after.awaited_by(id.batch).filter_map(|(other, _)| parts.tasks.batch(other));
    let resumes = class.options.saving.resumes() && hold.attempt > 1;
    let relatives = resumes
        .then(|| family(parts, id.batch))
        .into_iter()
        .flatten()
        .filter_map(|it| parts.tasks.batch(it));
    let written = BTreeSet::from_iter(
        relatives.flat_map(|it| it.sources.written().iter().take(MOST_WRITTEN)),
    );
    let background = Background {
        asked: parts.last_asked,
        awaited: awaited.map(|it| (it.name().clone(), it.version())).collect(),
        written: written.into_iter().copied().collect(),
        keeps_its_saves: task.attempt_counts.restarts >= MOST_RESTARTS,
        between_evictions: class
            .options
            .saving
            .saves_processes()
            .then(|| parts.account.between_evictions()),
    };
    let assignment = Assignment {
        background,
        attempt: hold.attempt_of(id),
        input: input.into(),
        round: task.rounds_done + 1,
        seat: hold.seat().unwrap_or_default(),
        // A copy must not take the folders of its rival for those of a predecessor.
        folders: if task.is_in_a_race() { Folders::only(hold.attempt) } else { folders },
        gang: task.gang().map(|gang| gang.members.len() as u32),
        is_spare: hold.kind == HoldKind::Spare,
        suspect_files: task.trouble().suspect_files.clone(),
        revision,
        spec: lacks_spec.then(|| batch.spec_like(&group.spec).into()),
        options: (!class.is_plain).then(|| class.options.clone()),
        previous: before.map(|(_, number)| number),
        previous_size: before
            .and_then(|(batch, number)| batch.task(number)?.outcome())
            .filter(|it| it.has_output)
            .map(|it| it.extent),
        own_since: (task.accepted > 0).then_some(batch.record.submitted),
        takes_over: batch.record.chain.is_some(),
        past: task.trouble().job.clone(),
        job_id: Some(JobId(task.job_id.into())).filter(|id| id.is_made_up()),
    };
    out.send(hold.worker, ToWorker::Assign(Box::new(assignment)));
}
