//! Where the GPU time went.

use super::effects::Outbox;
use super::format::{AccountRecord, Record};
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::view::GpuHours;
use scavenge_common::protocol::worker::Report;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::{Eviction, Verdict};
use std::collections::BTreeMap;
use std::time::Duration;

/// A crash forgets at most this much GPU time. Saving no sooner spares short tasks a write each.
const MOST_UNSAVED: Duration = seconds(10);

/// Before any is seen, an eviction is expected each hour. The first few outweigh that guess.
const PRIOR: (f64, f64) = (360.0, 0.1);
/// A cluster's weather changes, so older evictions count for less.
const LOSSES_REMEMBERED: f64 = 100.0;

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
        let saves = report.summary.saves.as_deref().copied().unwrap_or_default();
        let overhead = saves.overhead().min(took - wasted);
        self.note_exposure(
            took,
            !wasted.is_zero()
                && matches!(
                    report.verdict,
                    Verdict::Evicted(Eviction::Preempted | Eviction::Lost | Eviction::Cancelled)
                ),
        );
        let AccountRecord { useful, lost, failed, saving, .. } = &mut self.record;
        let forfeited = (saves.forfeited.as_secs_f64() * gpus).min(*useful);
        *useful += (took - wasted - overhead).as_secs_f64() * gpus - forfeited;
        *saving += overhead.as_secs_f64() * gpus;
        let waste = if let Verdict::Failed(_) = report.verdict { failed } else { lost };
        *waste += wasted.as_secs_f64() * gpus + forfeited;
        if gpus > 0.0 {
            self.unsaved = self.unsaved.saturating_add(took);
        }
        if self.unsaved > MOST_UNSAVED {
            self.save(now, out);
        }
    }

    fn note_exposure(&mut self, took: Duration, is_a_loss: bool) {
        let (time, losses) = &mut self.record.exposure;
        (*time, *losses) = (*time + took.as_secs_f64(), *losses + f64::from(is_a_loss));
        if *losses > LOSSES_REMEMBERED {
            (*time, *losses) = (*time / 2.0, *losses / 2.0);
        }
    }

    /// How long attempts run, on average, until an eviction costs one of them work.
    pub fn between_evictions(&self) -> Duration {
        let (time, losses) = self.record.exposure;
        Duration::try_from_secs_f64((time + PRIOR.0) / (losses + PRIOR.1)).unwrap_or_default()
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
        let AccountRecord { held, useful, lost, failed, saving, .. } = self.record;
        let held = present.fold(held, |held, (id, gpus)| held + self.unbilled(id, gpus, now));
        // A worker that left while no coordinator ran was never billed for its last tasks.
        let idle = (held - useful - lost - failed - saving - running).max(0.0);
        let [useful, lost, failed, saving, running, idle] =
            [useful, lost, failed, saving, running, idle].map(|it| it / 3600.0);
        let held = useful + lost + failed + saving + running + idle;
        GpuHours { held, useful, lost, failed, saving, running, idle }
    }
}
