//! Attempts that were cut short and had saved nothing.

use nix::sys::signal::Signal;
use scavenge_common::batch::Limits;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::Report;
use scavenge_common::time::{brief, seconds};
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Losing less than this of a task that was never meant to save is not worth a word.
const LONG: Duration = seconds(60);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub took: Duration,
    /// How it was told to save, if it was.
    warning: Option<Told>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Told {
    BySignal(i32),
    ByFile,
}

impl Loss {
    pub(super) fn of(report: &Report, limits: &Limits) -> Option<Self> {
        let is_cut_short = match report.verdict {
            // The user has cancelled it, or another member speaks for its gang.
            Verdict::Evicted(Eviction::Recalled) => report.in_gang,
            Verdict::Evicted(_) | Verdict::Sliced | Verdict::Requeued => true,
            Verdict::Failed(Failure::TimedOut(_)) => limits.checkpoint.is_some(),
            _ => false,
        };
        let saved_nothing = report.findings.saved_nothing || !limits.resumes();
        let warning = limits.checkpoint.map(|it| it.signal.map_or(Told::ByFile, Told::BySignal));
        let is_worth_a_word = warning.is_some() || report.took >= LONG;
        (is_cut_short && saved_nothing && is_worth_a_word && report.attempt.rank == 0)
            .then_some(Self { took: report.took, warning })
    }

    /// `task` is its `BATCH/NUMBER`.
    pub fn problem(&self, task: &str) -> Problem {
        let (took, every) =
            (brief(self.took), "and every few minutes, and load from there at the start");
        let (what, hint) = match self.warning {
            None => (
                "evicted",
                format!("add --checkpoint; save into $SCAVENGE_CHECKPOINT on SIGTERM {every}"),
            ),
            Some(Told::ByFile) => (
                "warned",
                format!(
                    "save into $SCAVENGE_CHECKPOINT when the file $SCAVENGE_WARNING appears {every}"
                ),
            ),
            Some(Told::BySignal(number)) => {
                let signal = Signal::try_from(number).map_or("its signal", Signal::as_str);
                let others = "a slow save needs a longer --grace, and a program with no signal \
                              handlers can use --checkpoint=file";
                ("warned", format!("save into $SCAVENGE_CHECKPOINT on {signal} {every}; {others}"))
            }
        };
        let cause =
            format!("{task} was {what} after {took} and saved nothing, so that work was lost");
        Problem::tasks(cause, hint)
    }
}
