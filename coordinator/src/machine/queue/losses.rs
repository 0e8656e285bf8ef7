//! Attempts that were cut short and had saved nothing.

use nix::sys::signal::Signal;
use scavenge_common::batch::Limits;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::worker::{Activity, Report};
use scavenge_common::time::{brief, seconds};
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Losing less than this of a task that was never meant to save is not worth a word.
const LONG: Duration = seconds(60);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub took: Duration,
    /// How its batch's tasks are told to save, if they are.
    warning: Option<Told>,
    /// Its worker vanished, so no warning came.
    is_silent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Told {
    BySignal(i32),
    ByFile,
}

/// A worker looks for saves only now and then, so its word counts only for a long attempt.
pub(super) fn ran_long_unsaved(activity: &Activity) -> bool {
    !activity.has_saved && activity.elapsed >= LONG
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
        let is_silent = report.verdict == Verdict::Evicted(Eviction::Lost);
        let is_worth_a_word = warning.is_some() || report.took >= LONG;
        (is_cut_short && saved_nothing && is_worth_a_word && report.attempt.rank == 0)
            .then_some(Self { took: report.took, warning, is_silent })
    }

    /// `task` is its `BATCH/NUMBER`.
    pub fn problem(&self, task: &str) -> Problem {
        let what = if self.warning.is_some() && !self.is_silent { "warned" } else { "evicted" };
        let took = brief(self.took);
        let cause =
            format!("{task} was {what} after {took} and saved nothing, so that work was lost");
        let save = |when: &str| {
            format!(
                "save into $SCAVENGE_CHECKPOINT every few minutes and {when}, and load from there at the start"
            )
        };
        let hint = match self.warning {
            None => format!("add --checkpoint; {}", save("on SIGTERM")),
            Some(Told::ByFile) => save("when the file $SCAVENGE_WARNING appears"),
            Some(Told::BySignal(number)) => format!(
                "{}. A slow save needs a longer --grace, and a program with no signal handlers \
                 needs --checkpoint=file",
                save(&format!(
                    "on {}",
                    Signal::try_from(number).map_or("its signal", Signal::as_str)
                ))
            ),
        };
        Problem::tasks(cause, hint)
    }
}
