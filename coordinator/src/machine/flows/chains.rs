//! Stopping a chain of jobs that has run away, and letting it go on.

use crate::machine::effects::Outbox;
use crate::machine::format::Chain;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, BatchChange, SIGN_OF_WORK};
use scavenge_common::ids::BatchId;
use scavenge_common::protocol::worker::Report;

/// Gives the new job `id` its place in a chain. If that stops it, it stops all the chain's branches.
pub fn extend(parts: &mut Parts, out: &mut Outbox, id: BatchId, chain: Chain) {
    parts.tasks.change_batch(id, BatchChange::SetChain(chain), out);
    if chain.is_stopped {
        let is_quick = |it: Chain| it.first == chain.first && it.quick_links > 0;
        let jobs = unfinished(parts, is_quick);
        update(parts, out, jobs, |chain| Chain { is_stopped: true, ..chain });
    }
}

/// Lets the chain of this job go on, if it was stopped.
pub fn release(parts: &mut Parts, out: &mut Outbox, id: BatchId) {
    let Some(own) = parts.tasks.batch(id).and_then(|it| it.record.chain) else { return };
    if own.is_stopped {
        let jobs = unfinished(parts, |it| it.first == own.first && it.is_stopped);
        update(parts, out, jobs.into_iter().chain([id]), afresh);
    }
}

/// An attempt that has run long has done work, even if it submitted its successors as it started.
pub fn note_end(parts: &mut Parts, out: &mut Outbox, report: &Report) {
    if report.took >= SIGN_OF_WORK {
        let jobs = Vec::from_iter(parts.lineage.children_of(report.attempt.task));
        update(parts, out, jobs, afresh);
    }
}

fn afresh(chain: Chain) -> Chain {
    Chain { quick_links: 0, is_stopped: false, ..chain }
}

fn unfinished(parts: &Parts, is_meant: impl Fn(Chain) -> bool) -> Vec<BatchId> {
    let jobs = parts.tasks.batches().filter(|it| it.counts.unfinished() > 0);
    jobs.filter(|it| it.record.chain.is_some_and(&is_meant)).map(Batch::id).collect()
}

fn update(
    parts: &mut Parts,
    out: &mut Outbox,
    jobs: impl IntoIterator<Item = BatchId>,
    change: impl Fn(Chain) -> Chain,
) {
    for id in jobs {
        if let Some(chain) = parts.tasks.batch(id).and_then(|it| it.record.chain) {
            parts.tasks.change_batch(id, BatchChange::SetChain(change(chain)), out);
        }
    }
}
