//! Starting the tasks that `plan` picks, and telling their workers.

use super::moves::change;
use crate::machine::effects::Outbox;
use crate::machine::format::Gang;
use crate::machine::parts::Parts;
use crate::machine::plan::{Round, Start, next_spare, spares_lacking};
use crate::machine::tasks::{Change, Crew, Grip, Hold, Run};
use scavenge_common::ids::TaskId;
use scavenge_common::protocol::worker::{Assignment, ToWorker};

pub fn place(parts: &mut Parts, out: &mut Outbox) {
    let mut round = Round::new(parts);
    parts.seating.release_all_but(round.open());
    while let Some(start) = round.next(parts) {
        let ahead = round.ahead_of(&start, parts);
        for (batch, seats) in ahead.new {
            parts.seating.reserve(batch, seats, parts.now);
        }
        if let Some(start) = round.beside(start, &ahead.batches, parts) {
            seat(parts, out, start);
        }
    }
    for (worker, batch, count) in spares_lacking(parts, &round.blocked()) {
        for _ in 0..count {
            let Some(id) = next_spare(parts, batch) else { break };
            begin(parts, out, id, Change::SendAhead { worker, now: parts.now });
        }
    }
    parts.seating.end_round(round.waits_for_time(), parts.now);
}

fn seat(parts: &mut Parts, out: &mut Outbox, start: Start) {
    let id = start.task();
    let Some(limits) = parts.tasks.batch(id.batch).map(|batch| batch.limits()) else { return };
    let crew = match limits.gang {
        Some(_) => Crew::Gang(Gang::new(&start.seats)),
        None => Crew::Alone(start.seats[0]),
    };
    let (run, resumes) = (Run { since: parts.now, crew }, limits.resumes());
    parts.seating.release(id.batch);
    begin(parts, out, id, Change::Start { run, resumes });
}

fn begin(parts: &mut Parts, out: &mut Outbox, id: TaskId, how: Change) {
    for hold in change(parts, out, id, how).map(|moved| moved.held).unwrap_or_default() {
        send(parts, out, id, hold);
    }
}

/// Tells a worker to run its part of the task's latest attempt.
pub(super) fn send(parts: &mut Parts, out: &mut Outbox, id: TaskId, hold: Hold) {
    let Some((batch, task)) = parts.tasks.batch(id.batch).zip(parts.tasks.task(id)) else { return };
    let Some((input, folders)) = batch.inputs.get(id.number).zip(task.attempts.folders()) else {
        return;
    };
    if hold.grip == Grip::Ended {
        return;
    }
    let revision = batch.record.revision;
    let lacks_spec = parts.roster.teach_spec(hold.worker, id.batch, revision);
    let assignment = Assignment {
        attempt: hold.attempt_of(id),
        input: input.into(),
        round: task.rounds_done + 1,
        seat: hold.seat().unwrap_or_default(),
        folders,
        gang: task.gang().map(|gang| gang.members.len() as u32),
        is_spare: hold.grip == Grip::Spare,
        doubts: task.trouble().doubts.clone(),
        revision,
        spec: lacks_spec.then(|| batch.record.spec.clone()),
    };
    out.send(hold.worker, ToWorker::Assign(Box::new(assignment)));
}
