//! Whether a preempted worker's tasks can still finish, or it should give its node back now.

use crate::machine::parts::Parts;
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::activity::Activity;
use scavenge_common::protocol::worker::Heartbeat;

/// Whether each of its tasks needs longer than the rest of the GraceTime, even if it is as quick as
/// any of its batch has lately been. A task of which nothing is known may finish at any moment.
pub fn waits_in_vain(parts: &Parts, heartbeat: &Heartbeat) -> bool {
    let Some(left) = heartbeat.grace_left else { return false };
    let is_too_long = |(attempt, activity): &(AttemptId, Activity)| {
        parts.tasks.class_of(attempt.task).is_some_and(|class| {
            let known = class
                .batch
                .pace
                .duration_within(1)
                .into_iter()
                .chain(class.options.resources.estimate);
            known.min().is_some_and(|quickest| quickest > activity.elapsed.saturating_add(left))
        })
    };
    !heartbeat.activity.is_empty() && heartbeat.activity.iter().all(is_too_long)
}
