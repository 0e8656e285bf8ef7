//! Which reports count, and accepting or concluding their attempts.

use super::apply::{add_chore, change, discard};
use super::restart;
use super::{chains, hardware};
use crate::machine::effects::Outbox;
use crate::machine::format::Restart;
use crate::machine::format::{Chore, Gang, History, Loss, MemberEnd, PastSeat, Record};
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::{fairer_share, oom_remedy, turn_after_a_save};
use crate::machine::tasks::{
    BatchChange, Change, Ending, GangEnd, HoldKind, Task, ran_long_unsaved,
};
use scavenge_common::ids::{AttemptId, TaskId, WorkerId};
use scavenge_common::protocol::worker::{Folders, OutputSummary, Report};
use scavenge_common::seats::Learned;
use scavenge_common::text::harmless;
use scavenge_common::verdict::Repeat;
use scavenge_common::verdict::{Eviction, Failure, MemoryShortage, Verdict};

/// Acts on an attempt's report. Late and repeated reports are ordinary input.
pub fn settle(parts: &mut Parts, out: &mut Outbox, from: WorkerId, mut report: Report) {
    let AttemptId { task: id, number, rank } = report.attempt;
    report
        .summary
        .receipt
        .iter()
        .flat_map(|it| &it.sets)
        .for_each(|set| parts.tasks.add_set(id.batch, set, out));
    if report.verdict == Verdict::Done && rank == 0 {
        super::receipts::check_outputs(parts, out, &mut report);
    }
    if report.summary.found_no_save {
        restart::note_no_save(parts, out, id, number);
    }
    let own_folders = Some(Folders::only(report.folder));
    let Some(task) = parts.tasks.task(id) else { return discard(parts, out, id, own_folders) };
    let (is_alone, is_gone) = (!report.in_gang, !report.has_stuck_processes);
    let keeps_its_round = task.can_readopt(number) && report.verdict == Verdict::NextRound;
    if is_alone && report.verdict == Verdict::Done && task.accepts(number) {
        for beaten in task.holds().iter().filter(|it| it.attempt != number) {
            let (attempt, verdict) = (beaten.attempt_of(id), Verdict::Evicted(Eviction::Recalled));
            if let Some(report) = in_place_of_a_report(parts, attempt, verdict) {
                write_history(parts, out, beaten.worker, &report);
            }
        }
        let seat = write_history(parts, out, from, &report);
        accept(parts, out, report, seat.as_slice());
    } else if task.gang_awaiting(number, rank).is_some()
        || (is_alone && (task.is_held(number) || keeps_its_round))
    {
        end(parts, out, from, report, is_gone);
    } else {
        if !task.attempts.needs_folder(report.folder) {
            discard(parts, out, id, own_folders);
        }
        if is_alone && is_gone {
            change(parts, out, id, Change::NoteGone(number));
        }
    }
}

/// Ends an attempt whose worker will not report it.
pub fn lose(parts: &mut Parts, out: &mut Outbox, from: WorkerId, id: AttemptId, verdict: Verdict) {
    if change(parts, out, id.task, Change::LoseSpare(id.number)).is_some() {
        return;
    }
    let never_ran = verdict == Verdict::Unstarted;
    if let Some(report) = in_place_of_a_report(parts, id, verdict) {
        end(parts, out, from, report, never_ran);
    }
}

/// Makes up a report for an attempt that will send none. `None` unless the attempt has a seat.
fn in_place_of_a_report(parts: &Parts, id: AttemptId, verdict: Verdict) -> Option<Report> {
    let task = parts.tasks.task(id.task)?;
    let hold = task.hold_of(id)?;
    let activity = parts.roster.get(hold.worker).and_then(|worker| worker.activity.get(&id));
    let (saves, unsaved) = activity.map_or((None, None), |it| (it.saves, it.unsaved));
    let saved_nothing = saves.map_or(activity.is_some_and(ran_long_unsaved), |it| it.count == 0);
    Some(Report {
        attempt: id,
        folder: id.number,
        resumable: false,
        seat: hold.seat()?,
        verdict,
        exit_code: None,
        // The time for which the worker was silent is no part of the attempt.
        took: parts.account.billed_until(hold.worker).unwrap_or(parts.now).since(hold.since),
        log_tail: String::new(),
        summary: OutputSummary {
            saved_nothing,
            unsaved,
            saves: saves.map(Box::new),
            ..OutputSummary::default()
        },
        in_gang: task.gang().is_some(),
        usage: None,
        has_stuck_processes: false,
    })
}

/// Ends a member of a gang, or an attempt that has not succeeded.
fn end(parts: &mut Parts, out: &mut Outbox, from: WorkerId, mut report: Report, is_gone: bool) {
    let (id, in_gang) = (report.attempt.task, report.in_gang);
    if let (Verdict::Evicted(why @ Eviction::Preempted), Some(pilot)) =
        (&mut report.verdict, parts.roster.get(from).and_then(|it| it.info.pilot))
        && parts.holds.note_eviction(id, pilot)
    {
        *why = Eviction::Cancelled;
    }
    let end = MemberEnd { seat: write_history(parts, out, from, &report), report, is_gone };
    if !in_gang {
        return conclude(parts, out, end);
    }
    change(parts, out, id, Change::EndMember(Box::new(end)));
    match parts.tasks.task(id).and_then(Task::gang).and_then(Gang::end) {
        None => {}
        Some(GangEnd::Success(report, seats)) => accept(parts, out, report, &seats),
        Some(GangEnd::Other(end)) => conclude(parts, out, end),
    }
}

fn accept(parts: &mut Parts, out: &mut Outbox, report: Report, seats: &[PastSeat]) {
    let id = report.attempt.task;
    if change(parts, out, id, Change::Accept(&report)).is_none() {
        return;
    }
    restart::note_result(parts, out, id);
    if let Some(Ok(json)) = report.summary.result {
        out.put(Record::Result(id, json));
    }
    if let Some(receipt) = report.summary.receipt.filter(|it| !it.own.is_empty()) {
        out.put(Record::Receipt(id, receipt.own));
    }
    parts.tasks.note_finish(id.batch, parts.now);
    parts.space.note_result();
    hardware::credit(parts, out, id, seats);
}

fn conclude(parts: &mut Parts, out: &mut Outbox, MemberEnd { report, seat, is_gone }: MemberEnd) {
    let (id, now) = (report.attempt.task, parts.now);
    let mut has_filled_the_disk = false;
    if report.verdict == Verdict::DiskFull {
        let bytes = report.summary.output_bytes;
        let usual = parts.tasks.batch(id.batch).map_or(0, |it| it.totals.largest_output_kib);
        parts.space.note_full(now, out);
        // What a task that resumes has written may be from long before.
        has_filled_the_disk =
            parts.space.blames(id, bytes, u64::from(usual) << 10) && !report.resumable;
    }
    let mut is_excused =
        parts.space.is_full() || seat.as_ref().is_some_and(|it| parts.health.is_quarantined(it));
    if let (Verdict::Failed(Failure::Container(cause)), Some(seat)) = (&report.verdict, &seat) {
        hardware::set_aside(parts, out, id, seat.worker, cause);
        is_excused = true;
    }
    // Without a report, `took` is a guess, and says nothing beside the worker's lifetime.
    let worker = seat.as_ref().and_then(|seat| parts.roster.get(seat.worker));
    let lifetime = if is_gone { worker.and_then(|worker| worker.info.lifetime) } else { None };
    let image_kind = worker.and_then(|it| it.info.image_kind);
    let Some(class) = parts.tasks.class_of(id) else { return };
    let (options, shortage) = (class.options.clone(), report.summary.shortage);
    let spec = class.batch.record.spec.clone();
    let oom_remedy = shortage.map(|shortage| oom_remedy(parts, class, &report, shortage));
    let ending = Ending {
        report: &report,
        spec: &spec,
        options: &options,
        oom_remedy,
        is_gone,
        is_excused,
        has_filled_the_disk,
        turn_after_a_save: turn_after_a_save(class),
        lifetime,
        image_kind,
        now,
    };
    let is_worth_retrying = ending.is_worth_retrying();
    let Some(moved) = change(parts, out, id, Change::End(ending)) else { return };
    if report.summary.has_output && !report.resumable {
        let (batch, folders) = (spec.name.clone(), Folders::only(report.folder));
        add_chore(
            parts,
            out,
            match report.verdict {
                Verdict::Failed(_) => Chore::Keep { task: id, batch, folders, is_done: false },
                _ => Chore::Discard { task: id, folders },
            },
        );
    }
    let (label, attempt) = (parts.tasks.label(id), report.attempt.number);
    if let Verdict::Repeat(why) = &report.verdict {
        out.log(format!("attempt {attempt} of {label} {}", harmless(&report.verdict.to_string())));
        if let Repeat::OtherData(_) = why {
            restart::start_over(
                parts,
                out,
                id.batch,
                Numbers::from_iter([id.number]),
                Restart::Asked,
            );
        }
    }
    if let Some(shortage) = shortage {
        out.log(format!("attempt {attempt} of {label} {shortage}"));
        oom_remedy.into_iter().flatten().for_each(|it| {
            share_learned_memory(parts, out, id, options.resources.needs.memory, shortage, it)
        });
    } else if let Some(failure) = &moved.failure {
        out.log(format!("attempt {attempt} of {label} failed: {}", harmless(&failure.to_string())));
    }
    match seat.filter(|_| moved.failure.is_some() && is_worth_retrying) {
        // A card is not broken for being small, but another may do better.
        Some(seat) if shortage.is_some() => {
            _ = change(parts, out, id, Change::NoteFailedSeat(seat))
        }
        Some(seat) => hardware::charge(parts, out, id, seat),
        None => {}
    }
}

/// Passes what this task has shown of its memory to the tasks that have `stated` the same, so that
/// they do not run out too.
fn share_learned_memory(
    parts: &mut Parts,
    out: &mut Outbox,
    id: TaskId,
    stated: Option<u32>,
    shortage: MemoryShortage,
    learned: Learned,
) {
    let MemoryShortage::Memory { limit, others, .. } = shortage else { return };
    let change = match learned.least_memory {
        0 => BatchChange::NoteCrowding { stated, fair_share: fairer_share(limit, others) },
        _ => BatchChange::NoteMisfit { stated, learned },
    };
    parts.tasks.change_batch(id.batch, change, out);
}

/// Stores the attempt's history and bills it. Returns where it ran, if its worker is still known.
fn write_history(
    parts: &mut Parts,
    out: &mut Outbox,
    from: WorkerId,
    report: &Report,
) -> Option<PastSeat> {
    let id = report.attempt.task;
    let info = parts.roster.get(from).map(|worker| &worker.info);
    let seat = info.map(|info| PastSeat::of(from, info, report.seat));
    let hold = parts.tasks.task(id).and_then(|task| task.hold_of(report.attempt));
    let seated = hold.filter(|hold| hold.kind != HoldKind::Spare);
    let started = seated.map_or(parts.now - report.took, |hold| hold.since);
    let loss = parts
        .tasks
        .class_of(id)
        .and_then(|class| Loss::of(report, class, info.is_some_and(|it| it.image_kind.is_some())));
    let resumes = parts.tasks.class_of(id).is_some_and(|it| it.options.saving.resumes());
    let went_well = matches!(report.verdict, Verdict::Done | Verdict::NextRound);
    let history = History {
        loss,
        left_nothing: !went_well && (report.summary.saved_nothing || !resumes),
        seat: seat.clone(),
        job: info.and_then(|info| info.pilot),
        started,
        ended: started + report.took,
        verdict: report.verdict.clone(),
        usage: report.usage.clone(),
        peak_memory: report.summary.peak_memory,
        shortage: report.summary.shortage,
        saves: report.summary.saves.as_deref().copied(),
        notes: report.summary.notes.clone(),
    };
    out.put(Record::History(report.attempt, history));
    if report.usage.is_some() {
        change(parts, out, id, Change::NoteGpuUsage);
    }
    parts.account.bill_attempt(report, parts.now, out);
    chains::note_end(parts, out, report);
    if let Some(loss) = loss {
        parts.tasks.change_batch(id.batch, BatchChange::NoteLoss(id.number, loss), out);
    }
    seat
}
