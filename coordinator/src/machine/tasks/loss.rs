//! Which attempts have lost work that the user should hear of.

use super::class::Class;
use crate::machine::format::{Loss, WarningMethod};
use scavenge_common::protocol::activity::Activity;
use scavenge_common::protocol::worker::Report;
use scavenge_common::time::seconds;
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use std::time::Duration;

/// A shorter loss is not worth telling the user of, if the task was never meant to save.
const LONG: Duration = seconds(60);

/// Whether the attempt has run long and saved nothing. A worker looks for saves only now and then,
/// so what it says of a short attempt does not count.
pub fn ran_long_unsaved(activity: &Activity) -> bool {
    !activity.has_saved && activity.elapsed >= LONG
}

impl Loss {
    pub fn of(
        report: &Report,
        Class { batch, options, .. }: Class,
        is_on_a_fit_node: bool,
    ) -> Option<Self> {
        let is_cut_short = match report.verdict {
            // A recall is no loss if the user has cancelled the task, but is one for a gang, which
            // another member has ended.
            Verdict::Evicted(Eviction::Recalled) => report.in_gang,
            Verdict::Evicted(_) | Verdict::Sliced | Verdict::Requeued => true,
            Verdict::Failed(Failure::TimedOut(_)) => options.saving.checkpoint.is_some(),
            _ => false,
        };
        let saved_nothing = report.summary.saved_nothing || !options.saving.resumes();
        let warning = options
            .saving
            .checkpoint
            .map(|it| it.signal.map_or(WarningMethod::ByFile, WarningMethod::BySignal));
        let is_silent = report.verdict == Verdict::Evicted(Eviction::Lost);
        // What a job script has saved is out of our sight.
        let was_savable = is_on_a_fit_node
            && warning.is_none()
            && batch.spec().obstacle_to_saving(options).is_none();
        let discarded_a_save = report.summary.discarded_a_save && !batch.spec().is_job_script();
        // The worker says why it could not save processes.
        let is_worth_a_word = (warning.is_some() || discarded_a_save || report.took >= LONG)
            && !options.saving.saves_processes()
            && (was_savable || !batch.spec().is_job_script());
        (is_cut_short && saved_nothing && is_worth_a_word && report.attempt.rank == 0).then_some(
            Self { took: report.took, warning, is_silent, was_savable, discarded_a_save },
        )
    }
}
