//! Attempts that have ended.

use crate::machine::format::{History, Loss, WarningMethod};
use nix::sys::signal::Signal;
use scavenge_common::ids::{AttemptId, Name};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::view::AttemptView;
use scavenge_common::time::brief;
use scavenge_common::verdict::Verdict;

/// The view of an attempt that has ended, or `None` if it never started.
pub fn ended_attempt(batch: &Name, id: AttemptId, history: History) -> Option<AttemptView> {
    let History {
        seat,
        job,
        started,
        ended,
        verdict,
        usage,
        loss,
        peak_memory,
        shortage,
        left_nothing,
        saves,
        notes,
    } = history;
    let (node, devices) = seat.map(|seat| (seat.node, seat.devices)).unzip();
    (verdict != Verdict::Unstarted).then(|| AttemptView {
        number: id.number,
        rank: id.rank,
        node,
        devices: devices.unwrap_or_default(),
        job,
        started,
        took: ended.since(started),
        verdict: Some(verdict),
        loss: loss.map(|loss| lost_work(&format!("{batch}/{}", id.task.number), loss)),
        usage,
        peak_memory: Some(peak_memory).filter(|peak| *peak > 0),
        shortage,
        left_nothing,
        saves,
        notes,
    })
}

/// Puts a loss into words. `task` is the task's `BATCH/NUMBER`.
pub(super) fn lost_work(task: &str, loss: Loss) -> Problem {
    let what = if loss.warning.is_some() && !loss.is_silent { "warned" } else { "evicted" };
    let took = brief(loss.took);
    if loss.discarded_a_save {
        let cause = format!(
            "{task} was evicted after {took}, and its output, which seems to hold a save, was thrown away"
        );
        let hint = "if the script goes on from a save that it finds in its output folder, --checkpoint alone lets it resume";
        return Problem::tasks(cause, hint).about(ProblemKind::LostWork);
    }
    let cause = format!("{task} was {what} after {took} and saved nothing, so that work was lost");
    let save = |when: &str| {
        format!(
            "save into $SCAVENGE_CHECKPOINT every few minutes and {when}, and load from there at the start"
        )
    };
    let hint = match loss.warning {
        None if loss.was_savable => "add --checkpoint=process, which saves a program as it is, and has never yet been tried on a real GPU; or, if it can save itself, add --checkpoint".to_owned(),
        None => format!("add --checkpoint; {}", save("on SIGTERM")),
        Some(WarningMethod::ByFile) => save("when the file $SCAVENGE_WARNING appears"),
        Some(WarningMethod::BySignal(number)) => format!(
            "{}. A slow save needs a longer --grace, and a program with no signal handlers \
                 needs --checkpoint=file",
            save(&format!("on {}", Signal::try_from(number).map_or("its signal", Signal::as_str)))
        ),
    };
    Problem::tasks(cause, hint).about(ProblemKind::LostWork)
}
