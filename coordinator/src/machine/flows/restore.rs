//! Handing each stored record to the part that it belongs to.

use super::{apply, pipeline, presence, steer};
use crate::machine::effects::Outbox;
use crate::machine::format::Record;
use crate::machine::parts::Parts;

pub fn restore(parts: &mut Parts, record: Record) {
    match record {
        Record::LastBatch(id) => parts.tasks.restore_last_batch(id),
        Record::NextJob(id) => parts.tasks.restore_next_job(id),
        Record::Worker(id, info) => {
            parts.fleets.restore_pilot(&info);
            parts.roster.restore(id, info, parts.now);
            presence::bill(parts, id);
        }
        Record::Batch(batch) => parts.tasks.restore_batch(batch),
        Record::Group(batch, group) => parts.tasks.restore_group(batch, group),
        Record::Inputs(first, inputs) => parts.tasks.restore_inputs(first.batch, inputs),
        Record::Task(id, task) => {
            parts.tasks.restore_task(id, task).iter().for_each(|held| apply::hold(parts, id, held));
        }
        Record::Chore(id, chore) => parts.chores.restore(apply::lane_of(parts, &chore), id, chore),
        Record::Fleet(fleet) => parts.fleets.restore(fleet),
        Record::Suspicion(hardware, suspicion) => parts.health.restore(hardware, suspicion),
        Record::Lineage(parent, ..) if parts.tasks.batch(parent.batch).is_none() => {}
        Record::Lineage(parent, children, own) => parts.lineage.restore(parent, children, own),
        Record::Account(account) => parts.account.restore(account),
        Record::Answer(serial, id, answer) => parts.requests.restore_answer(serial, id, answer),
        Record::Sweep(sweep) => parts.requests.restore_sweep(sweep),
        Record::Set(batch, set) => _ = parts.tasks.restore_set(batch, &set),
        Record::Receipt(..) | Record::Result(..) | Record::History(..) => {}
    }
}

/// Takes up what the last coordinator left unfinished.
pub fn resume(parts: &mut Parts, out: &mut Outbox) {
    parts.roster.renew_all_leases(parts.now);
    steer::relink(parts);
    let steps = parts.tasks.batches().filter(|batch| batch.spec().links.after_each.is_some());
    for id in Vec::from_iter(steps.map(|batch| batch.id())) {
        pipeline::hold_from(parts, id, 1);
    }
    parts.tasks.resume(out);
    parts.chores.resume(out);
    parts.requests.resume(out);
    out.replan();
}
