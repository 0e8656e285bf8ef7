//! Where the GPU time went.

use super::effects::Outbox;
use super::format::{AccountRecord, Record};
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::view::GpuHours;
use scavenge_common::protocol::worker::Report;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::Verdict;
use std::collections::BTreeMap;
use std::time::Duration;

/// A crash forgets at most this much GPU time. Saving no sooner spares short tasks a write each.
const MOST_UNSAVED: Duration = seconds(10);

#[derive(Default)]
pub struct Account {
    record: AccountRecord,
    unsaved: Duration,
    /// The time up to which each worker has been billed in the record.
    billed: BTreeMap<WorkerId, Timestamp>,
}

impl Account {
    /// Call this after restoring the workers, which have held their GPUs since the record was
    /// stored.
    pub fn restore(&mut self, record: AccountRecord) {
        self.billed.values_mut().for_each(|billed| *billed = record.as_of);
        self.record = record;
    }

    /// Counts the time since the worker was last billed, if it has been.
    pub fn bill_worker(&mut self, id: WorkerId, gpus: u32, now: Timestamp) {
        self.record.held += self.unbilled(id, gpus, now);
        self.billed.insert(id, now);
    }

    fn unbilled(&self, id: WorkerId, gpus: u32, now: Timestamp) -> f64 {
        self.billed_until(id).map_or(0.0, |since| now.since(since).as_secs_f64() * f64::from(gpus))
    }

    /// When the worker was last known to hold its GPUs.
    pub fn billed_until(&self, id: WorkerId) -> Option<Timestamp> {
        self.billed.get(&id).copied()
    }

    pub fn close(&mut self, id: WorkerId, now: Timestamp, out: &mut Outbox) {
        self.billed.remove(&id);
        self.save(now, out);
    }

    pub fn bill_attempt(&mut self, report: &Report, now: Timestamp, out: &mut Outbox) {
        let (gpus, took) = (report.seat.gpus(), report.took);
        let wasted = match report.verdict {
            Verdict::Done | Verdict::NextRound => Duration::ZERO,
            _ if report.summary.saved_nothing => took,
            Verdict::Sliced | Verdict::Requeued => Duration::ZERO,
            _ => report.summary.unsaved.map_or(took, |unsaved| unsaved.min(took)),
        };
        let AccountRecord { useful, lost, failed, .. } = &mut self.record;
        *useful += (took - wasted).as_secs_f64() * gpus;
        let waste = if let Verdict::Failed(_) = report.verdict { failed } else { lost };
        *waste += wasted.as_secs_f64() * gpus;
        if gpus > 0.0 {
            self.unsaved = self.unsaved.saturating_add(took);
        }
        if self.unsaved > MOST_UNSAVED {
            self.save(now, out);
        }
    }

    pub fn save_if_old(&mut self, now: Timestamp, out: &mut Outbox) {
        let age = now.since(self.record.as_of);
        let has_workers = !self.billed.is_empty();
        if (has_workers && age > seconds(60)) || (!self.unsaved.is_zero() && age > seconds(1)) {
            self.save(now, out);
        }
    }

    fn save(&mut self, now: Timestamp, out: &mut Outbox) {
        if self.record.held + self.record.useful > 0.0 {
            (self.record.as_of, self.unsaved) = (now, Duration::ZERO);
            out.put(Record::Account(self.record.clone()));
        }
    }

    /// The pool's GPU-hours so far. `present` are the connected workers with their GPU counts, and
    /// `running` is the GPU-seconds of the attempts on them.
    pub fn hours(
        &self,
        present: impl Iterator<Item = (WorkerId, u32)>,
        running: f64,
        now: Timestamp,
    ) -> GpuHours {
        let AccountRecord { held, useful, lost, failed, .. } = self.record;
        let held = present.fold(held, |held, (id, gpus)| held + self.unbilled(id, gpus, now));
        // A worker that left while no coordinator ran was never billed for its last tasks.
        let idle = (held - useful - lost - failed - running).max(0.0);
        let [useful, lost, failed, running, idle] =
            [useful, lost, failed, running, idle].map(|it| it / 3600.0);
        let held = useful + lost + failed + running + idle;
        GpuHours { held, useful, lost, failed, running, idle }
    }
}
