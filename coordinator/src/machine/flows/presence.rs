//! Workers that go, and what becomes of their attempts.

use super::settle::lose;
use crate::machine::calls::PilotId;
use crate::machine::effects::Outbox;
use crate::machine::news::{PilotNews, WorkerNews};
use crate::machine::parts::Parts;
use crate::machine::plan::expects_gang;
use scavenge_common::ids::WorkerId;
use scavenge_common::verdict::{Eviction, Verdict};

pub fn link_lost(parts: &mut Parts, out: &mut Outbox, id: WorkerId) {
    if parts.roster.unlink(id, out) {
        bill(parts, id);
    }
}

pub fn worker_died(parts: &mut Parts, out: &mut Outbox, id: WorkerId) {
    if let Some(why) = parts.roster.get(id).map(|worker| worker.silence(parts.now)) {
        parts.roster.give_up(id, why, out);
    }
}

pub fn check_leases(parts: &mut Parts, out: &mut Outbox) {
    for (id, has_expired) in parts.roster.silent(parts.now) {
        link_lost(parts, out, id);
        if has_expired {
            worker_died(parts, out, id);
        }
    }
    parts.roster.poll_inbox(parts.now, out);
}

pub fn hear_of_pilot(parts: &mut Parts, out: &mut Outbox, pilot: &PilotId, news: PilotNews) {
    if let PilotNews::Held = news {
        parts.holds.note_hold(pilot.job);
    }
    let of_job = parts.roster.iter().filter(|(_, worker)| {
        worker.info.pilot == Some(pilot.job) && worker.info.fleet.as_ref() == Some(&pilot.fleet)
    });
    for id in of_job.map(|(id, _)| id).collect::<Vec<_>>() {
        match news {
            PilotNews::Held => {}
            PilotNews::Suspended => parts.roster.suspend(id),
            PilotNews::Surplus => parts.roster.drain(id, out),
            PilotNews::Over(Eviction::Lost) => worker_died(parts, out, id),
            PilotNews::Over(why) => parts.roster.give_up(id, why, out),
        }
    }
}

pub(super) fn goodbye(parts: &mut Parts, out: &mut Outbox, id: WorkerId) {
    if parts.roster.get(id).is_some_and(|worker| worker.linked) {
        bill(parts, id);
    }
    if parts.roster.get(id).is_some_and(|it| it.attempts.is_empty()) && expects_gang(parts, id) {
        parts.roster.announce(id, WorkerNews::GaveUpOnGang);
    }
    parts.roster.note_goodbye(id, out);
}

/// Forgets a worker that is gone, once the inbox holds nothing more from it.
pub(super) fn dismiss(parts: &mut Parts, out: &mut Outbox, id: WorkerId) {
    let Some(worker) = parts.roster.get(id) else { return };
    let Some(why) = worker.gone else { return };
    // A worker says goodbye only when its reports are safe, so after a goodbye any attempts that
    // are left never reached it.
    let verdict =
        if parts.roster.has_departed(id) { Verdict::Unstarted } else { Verdict::Evicted(why) };
    for attempt in worker.attempts.clone() {
        lose(parts, out, id, attempt, verdict.clone());
    }
    parts.roster.forget(id, out);
    parts.account.close(id, parts.now, out);
}

pub(super) fn bill(parts: &mut Parts, id: WorkerId) {
    if let Some(worker) = parts.roster.get(id) {
        parts.account.bill_worker(id, worker.info.capacity.gpus, parts.now);
    }
}
