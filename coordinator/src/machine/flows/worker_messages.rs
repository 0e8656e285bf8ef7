//! What workers say, and the answers that bring them and the coordinator into line.

use super::apply::change;
use super::child_tasks::adopt_from_inbox;
use super::{assign, presence, settle};
use crate::machine::effects::{Effect, Outbox};
use crate::machine::format::WorkerSeat;
use crate::machine::parts::Parts;
use crate::machine::plan::waits_in_vain;
use crate::machine::tasks::{BatchChange, Change};
use scavenge_common::ids::{AttemptId, WorkerId};
use scavenge_common::inbox::{Letter, Message};
use scavenge_common::protocol::worker::{FromWorker, Heartbeat, ToWorker};
use scavenge_common::seats::Seat;

pub fn hear(parts: &mut Parts, out: &mut Outbox, from: WorkerId, message: FromWorker) {
    match message {
        FromWorker::Heartbeat(heartbeat) => answer_heartbeat(parts, out, from, *heartbeat),
        FromWorker::Vacated(attempt) => parts.roster.vacate(from, attempt, out),
        FromWorker::SpareStarted(finished, spare, seat) => {
            parts.roster.vacate(from, finished, out);
            seat_spare(parts, out, spare, seat);
        }
        FromWorker::Several(all) => all.into_iter().for_each(|it| hear(parts, out, from, it)),
        FromWorker::Report(mut report) => {
            for submission in std::mem::take(&mut report.summary.submissions) {
                adopt_from_inbox(parts, out, submission);
            }
            out.send(from, ToWorker::Ack(report.attempt));
            settle::settle(parts, out, from, *report);
        }
        FromWorker::Goodbye => presence::goodbye(parts, out, from),
    }
}

pub fn read_inbox(parts: &mut Parts, out: &mut Outbox, letters: Vec<Letter>) {
    let gone = parts.roster.open_inbox(parts.now);
    for Letter { name, from, message } in letters {
        match message {
            Message::Report(report) => hear(parts, out, from, FromWorker::Report(report)),
            Message::Goodbye => presence::goodbye(parts, out, from),
            Message::Submit(submission) => adopt_from_inbox(parts, out, *submission),
        }
        out.push(Effect::RemoveLetter(name));
    }
    gone.into_iter().for_each(|worker| presence::dismiss(parts, out, worker));
    parts.roster.close_inbox(out);
}

fn answer_heartbeat(parts: &mut Parts, out: &mut Outbox, id: WorkerId, heartbeat: Heartbeat) {
    if parts.roster.has_departed(id) {
        return;
    }
    parts.roster.hear(id, &heartbeat, parts.now, out);
    presence::bill(parts, id);
    out.push(Effect::HeartbeatReply(id));
    if parts.is_stopped || waits_in_vain(parts, &heartbeat) {
        out.send(id, ToWorker::Leave);
    } else if parts.roster.get(id).is_some_and(|worker| worker.must_drain()) {
        out.send(id, ToWorker::Drain);
    }
    reconcile(parts, out, id, heartbeat.held);
    for (attempt, activity) in heartbeat.activity {
        if activity.has_saved {
            change(parts, out, attempt.task, Change::NoteProgress(attempt.number));
        }
        let wanted = parts.tasks.class_of(attempt.task).map(|class| class.options.live());
        if let Some(live_options) =
            wanted.filter(|live_options| *live_options != activity.live_options)
        {
            out.send(id, ToWorker::Amend(attempt, live_options));
        }
    }
    for (AttemptId { task, number, rank }, member_state) in heartbeat.members {
        change(parts, out, task, Change::NoteMemberState { attempt: number, rank, member_state });
    }
    for attempt in parts.roster.get(id).into_iter().flat_map(|worker| &worker.attempts) {
        let task = parts.tasks.task(attempt.task);
        if let Some(command) =
            task.and_then(|it| it.gang_awaiting(attempt.number, attempt.rank)?.command())
        {
            out.send(id, ToWorker::GangCommand(*attempt, command));
        }
    }
}

/// Makes what the worker holds and what we believe it holds the same.
fn reconcile(
    parts: &mut Parts,
    out: &mut Outbox,
    id: WorkerId,
    held: Vec<(AttemptId, Option<Seat>)>,
) {
    let mut unreceived = parts.roster.get(id).map(|it| it.attempts.clone()).unwrap_or_default();
    for (attempt, seat) in held {
        match (unreceived.remove(&attempt), seat) {
            (_, None) => parts.roster.vacate(id, attempt, out),
            (true, Some(seat)) => seat_spare(parts, out, attempt, seat),
            (false, Some(seat)) => {
                let (seat, now) = (WorkerSeat(id, seat), parts.now);
                let readopt = Change::Readopt { attempt: attempt.number, seat, now };
                match change(parts, out, attempt.task, readopt) {
                    Some(_) => {
                        let change = BatchChange::TakeBackLoss(attempt.task.number);
                        parts.tasks.change_batch(attempt.task.batch, change, out)
                    }
                    None => out.send(id, ToWorker::Kill(attempt)),
                }
            }
        }
    }
    for attempt in unreceived {
        // The assignment may have been sent, and dropped for want of the spec.
        parts.roster.forget_spec(id, attempt.task.batch);
        if let Some(hold) = parts.tasks.task(attempt.task).and_then(|task| task.hold_of(attempt)) {
            assign::send(parts, out, attempt.task, hold);
        }
    }
}

fn seat_spare(parts: &mut Parts, out: &mut Outbox, id: AttemptId, seat: Seat) {
    change(parts, out, id.task, Change::SeatSpare { attempt: id.number, seat, now: parts.now });
}
