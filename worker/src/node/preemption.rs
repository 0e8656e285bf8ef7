//! Asking Slurm whether this job is being preempted, where a verdict hangs on it. Its signals
//! never say why they were sent.

use scavenge_common::time::seconds;
use scavenge_common::verdict::{Eviction, Verdict};
use scavenge_deploy::types::Job;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::OnceCell;
use tokio::time::timeout;

/// Slurm may kill a job five seconds after its SIGTERM, and the reports must be out by then.
const PATIENCE_WHEN_ENDING: Duration = seconds(1);

pub struct PreemptionCheck {
    job: Job,
    /// Whether the job is one of our pilots. Slurm may requeue any other job, and forget why it
    /// ended.
    is_a_pilot: bool,
    /// Whether the worker was signalled. A cancellation always signals the worker itself, and
    /// GraceTime does not.
    was_signalled: AtomicBool,
    was_cancelled: OnceCell<bool>,
}

impl PreemptionCheck {
    pub fn new(job: Job, is_a_pilot: bool) -> Self {
        Self { job, is_a_pilot, was_signalled: false.into(), was_cancelled: OnceCell::new() }
    }

    pub fn note_signal(&self) {
        self.was_signalled.store(true, SeqCst);
    }

    /// Corrects a verdict by what Slurm says of preemption. The verdict stands if Slurm does not
    /// answer.
    pub async fn review(
        &self,
        verdict: Verdict,
        has_step: bool,
        is_pool_stopped: impl Fn() -> bool,
    ) -> Verdict {
        match verdict {
            // A task that ends its own pilot would otherwise do so for ever, at no cost.
            Verdict::Evicted(Eviction::Preempted)
                if self.is_a_pilot && self.was_signalled.load(SeqCst) =>
            {
                let ask = async || {
                    let answer = timeout(PATIENCE_WHEN_ENDING, self.job.is_preempted()).await;
                    answer == Ok(Some(false)) && !is_pool_stopped()
                };
                let was_cancelled = *self.was_cancelled.get_or_init(ask).await;
                if was_cancelled { Verdict::Evicted(Eviction::Cancelled) } else { verdict }
            }
            // The task's step may have heard of the preemption before this worker, or in its place.
            Verdict::Done | Verdict::NextRound | Verdict::Failed(_)
                if has_step && self.job.is_preempted().await == Some(true) =>
            {
                Verdict::Evicted(Eviction::Preempted)
            }
            _ => verdict,
        }
    }
}
