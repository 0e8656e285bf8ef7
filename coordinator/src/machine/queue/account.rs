//! Where the GPU time went.

use super::Queue;
use crate::machine::records::Record;
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::view::GpuHours;
use scavenge_common::protocol::worker::Report;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_common::verdict::Verdict;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A crash forgets at most this much GPU time, and short tasks cost no write of their own.
const MOST_UNSAVED: Duration = seconds(10);

/// In seconds of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    held: f64,
    useful: f64,
    lost: f64,
    failed: f64,
    /// When it was stored. Workers that a restart finds have held their GPUs since.
    pub(super) as_of: Timestamp,
    #[serde(skip)]
    unsaved: Duration,
}

impl Queue {
    /// Counts the time for which the worker has held its GPUs since it was last heard.
    pub(super) fn bill_worker(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            let since = std::mem::replace(&mut worker.billed, self.now);
            self.account.held +=
                self.now.since(since).as_secs_f64() * f64::from(worker.info.capacity.gpus);
        }
    }

    pub(super) fn bill_attempt(&mut self, report: &Report) {
        let (gpus, took) = (report.seat.gpus(), report.took);
        let wasted = match report.verdict {
            Verdict::Done | Verdict::NextRound => Duration::ZERO,
            _ if report.findings.saved_nothing => took,
            Verdict::Sliced | Verdict::Requeued => Duration::ZERO,
            _ => report.findings.unsaved.map_or(took, |unsaved| unsaved.min(took)),
        };
        let account = &mut self.account;
        account.useful += (took - wasted).as_secs_f64() * gpus;
        let waste = if let Verdict::Failed(_) = report.verdict {
            &mut account.failed
        } else {
            &mut account.lost
        };
        *waste += wasted.as_secs_f64() * gpus;
        account.unsaved =
            account.unsaved.saturating_add(if gpus > 0.0 { took } else { Duration::ZERO });
        if account.unsaved > MOST_UNSAVED {
            self.save_account();
        }
    }

    pub(super) fn save_account(&mut self) {
        if self.account.held + self.account.useful > 0.0 {
            (self.account.as_of, self.account.unsaved) = (self.now, Duration::ZERO);
            self.put(Record::Account(self.account.clone()));
        }
    }

    pub(super) fn save_account_if_old(&mut self) {
        let is_due = !self.workers.is_empty() && self.now.since(self.account.as_of) > seconds(60);
        if is_due
            || (!self.account.unsaved.is_zero() && self.now.since(self.account.as_of) > seconds(1))
        {
            self.save_account();
        }
    }

    pub(in crate::machine) fn gpu_hours(&self) -> GpuHours {
        let Account { mut held, useful, lost, failed, .. } = self.account;
        let mut running = 0.0;
        for worker in self.workers.values().filter(|worker| worker.linked) {
            held +=
                self.now.since(worker.billed).as_secs_f64() * f64::from(worker.info.capacity.gpus);
            for (attempt, seat) in &worker.seats {
                let since = self.task(attempt.task).and_then(|task| Some(task.lease()?.since));
                running += since.map_or(0.0, |it| self.now.since(it).as_secs_f64() * seat.gpus());
            }
        }
        // A worker that left while no coordinator ran was never billed for its last tasks.
        let idle = (held - useful - lost - failed - running).max(0.0);
        let [useful, lost, failed, running, idle] =
            [useful, lost, failed, running, idle].map(|it| it / 3600.0);
        GpuHours {
            held: useful + lost + failed + running + idle,
            useful,
            lost,
            failed,
            running,
            idle,
        }
    }
}
