//! A fleet is as large as the largest request among its unfinished batches.

use crate::machine::effects::Outbox;
use crate::machine::parts::Parts;
use crate::machine::plan::calls_for;
use crate::machine::tasks::{Batch, BatchChange};
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::protocol::client::FleetOrder;
use std::collections::BTreeMap;

/// Sets a fleet up for a batch, and returns its size. If the command `leaves_some_out`, those tasks
/// keep the pilots that were asked for them.
pub(super) fn order(
    parts: &mut Parts,
    out: &mut Outbox,
    id: BatchId,
    name: Name,
    order: FleetOrder,
    leaves_some_out: bool,
) -> u32 {
    if let Some(fleet) = parts.fleets.registry().get(&name) {
        // A batch that has asked for no size has been counting on the fleet as it is.
        let counts_on_it = |it: &&Batch| {
            !it.record.pilots.contains_key(&name)
                && it.classes().any(|class| calls_for(class, fleet))
        };
        let (size, silent) = (fleet.record.size, parts.tasks.batches().filter(counts_on_it));
        request(parts, out, Vec::from_iter(silent.map(Batch::id)), &name, size);
    }
    let before = parts.tasks.batch(id).and_then(|it| it.record.pilots.get(&name).copied());
    request(
        parts,
        out,
        vec![id],
        &name,
        order.size.max(before.filter(|_| leaves_some_out).unwrap_or(0)),
    );
    let size = order.size.max(requests(parts).get(&name).copied().unwrap_or(0));
    parts.fleets.set(name, FleetOrder { size, ..order });
    size
}

/// Puts a size that the user has set outright in the place of every request.
pub(super) fn overrule(parts: &mut Parts, out: &mut Outbox, name: &Name, size: u32) {
    let asking = parts.tasks.batches().filter(|it| it.record.pilots.contains_key(name));
    request(parts, out, Vec::from_iter(asking.map(Batch::id)), name, size);
}

/// Gives a batch that a task has added to the requests of that task's batch.
pub(super) fn inherit(parts: &mut Parts, out: &mut Outbox, id: BatchId, parent: BatchId) {
    for (name, size) in
        parts.tasks.batch(parent).map(|it| it.record.pilots.clone()).unwrap_or_default()
    {
        if parts.tasks.batch(id).is_some_and(|it| it.record.pilots.get(&name) < Some(&size)) {
            request(parts, out, vec![id], &name, size);
        }
    }
}

/// Resizes the fleets, as batches end and are taken up again.
pub fn follow_requests(parts: &mut Parts) {
    requests(parts).into_iter().for_each(|(name, size)| parts.fleets.resize(&name, size));
}

fn request(parts: &mut Parts, out: &mut Outbox, batches: Vec<BatchId>, name: &Name, size: u32) {
    for id in batches {
        parts.tasks.change_batch(id, BatchChange::RequestPilots(name, size), out);
    }
}

fn requests(parts: &Parts) -> BTreeMap<Name, u32> {
    let mut largest = BTreeMap::<&Name, u32>::new();
    let unfinished = parts.tasks.batches().filter(|it| it.counts.unfinished() > 0);
    for (name, size) in unfinished.flat_map(|it| &it.record.pilots) {
        largest.entry(name).and_modify(|most| *most = *size.max(most)).or_insert(*size);
    }
    largest.into_iter().map(|(name, size)| (name.clone(), size)).collect()
}
