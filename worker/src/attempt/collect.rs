//! After an attempt: its final verdict, and all that its report says it left.

use super::Runner;
use crate::machine::ExitDetails;
use crate::workspace::{Sealed, Workspace};
use scavenge_common::protocol::worker::OutputSummary;
use scavenge_common::verdict::{Failure, Verdict};
use std::sync::Arc;
use tokio::task::spawn_blocking;

impl Runner {
    pub async fn collect(
        &self,
        workspace: Arc<Workspace>,
        mut verdict: Verdict,
        mut details: ExitDetails,
    ) -> (Verdict, OutputSummary) {
        if let Some(check) = &self.preemption {
            verdict = check.review(verdict, details.has_step, || self.pool_link.is_stopped()).await;
        }
        self.savers.finish(workspace.work().assignment.attempt, &verdict).await;
        self.gang_listeners.close(workspace.work().assignment.attempt);
        if details.has_successor {
            workspace.note_successor();
        }
        let Sealed { verdict, mut summary, letters, results_read } =
            workspace.seal(verdict, details.result.take(), details.keeps_checkpoint).await;
        if !letters.is_empty() {
            let link = self.pool_link.clone();
            let unread = spawn_blocking(move || link.unread_submissions(letters));
            summary.submissions = unread.await.unwrap_or_default();
        }
        summary.receipt = details.receipt.take();
        summary.receipt.iter_mut().for_each(|it| it.own.extend(results_read.iter().cloned()));
        let summary = with_details(summary, &verdict, &details);
        (verdict, summary)
    }
}

fn with_details(summary: OutputSummary, verdict: &Verdict, details: &ExitDetails) -> OutputSummary {
    // If a timeout or an eviction ended the attempt first, that is the cause, and not memory.
    let may_have_run_out =
        matches!(verdict, Verdict::Failed(it) if !matches!(it, Failure::TimedOut(_)));
    OutputSummary {
        peak_memory: details.peak_memory,
        shortage: details.shortage.filter(|_| may_have_run_out),
        forbids_retry: summary.forbids_retry || details.forbids_retry,
        ..summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::verdict::MemoryShortage;

    #[test]
    fn a_kill_for_memory_is_named_even_if_the_task_left_its_folders_untouched() {
        let shortage = Some(MemoryShortage::Memory { limit: 200, peak: 199, others: 0 });
        let details = ExitDetails { shortage, ..ExitDetails::default() };
        let killed = Verdict::Failed(Failure::Signal(9));
        assert_eq!(with_details(OutputSummary::default(), &killed, &details).shortage, shortage);
    }
}
