//! The GPU time of some tasks, from their attempts.

use scavenge_common::protocol::view::{GpuHours, TaskView};
use scavenge_common::verdict::Verdict;

/// Adds the task's attempts to `hours`. An attempt that left work for the next counts as useful, though
/// it has lost what it did after its last save.
pub fn add(hours: &mut GpuHours, task: &TaskView) {
    for attempt in task.history.iter().flatten() {
        let spent = attempt.took.as_secs_f64() / 3600.0 * attempt.devices.len() as f64 * task.share;
        let is_built_on = match &task.built_on {
            Some(attempts) if attempts.contains(&attempt.number) => !attempt.left_nothing,
            _ => task.is_resumable && !attempt.left_nothing && attempt.loss.is_none(),
        };
        let part = match attempt.verdict {
            None => &mut hours.running,
            Some(Verdict::Done | Verdict::NextRound) => &mut hours.useful,
            Some(Verdict::Failed(_)) => &mut hours.failed,
            _ if is_built_on => &mut hours.useful,
            _ => &mut hours.lost,
        };
        *part += spent;
        hours.held += spent;
    }
}
