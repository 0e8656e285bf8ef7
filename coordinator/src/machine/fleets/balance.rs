//! Which pilots a fleet has too many of, and whether it may have another. Nothing here changes
//! anything.

use super::fleet::{Cause, Fleet};
use super::pilot::{Pilot, PilotChange, Presence};
use super::pilots::Pilots;
use super::standby;
use scavenge_common::ids::JobId;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::types::JobState;
use std::time::Duration;

/// Demand flickers as tasks change seats, and a place in the queue is worth keeping that long.
const SURPLUS_PATIENCE: Duration = seconds(2);

pub(super) struct Balance {
    pub changes: Vec<(JobId, PilotChange)>,
    /// Since when the fleet has had more pilots coming than work for them.
    pub surplus_since: Option<Timestamp>,
    pub may_grow: bool,
}

pub(super) fn of(fleet: &Fleet, pilots: &Pilots, now: Timestamp) -> Balance {
    let (wanted, size) = (fleet.need.sizes.len(), fleet.record.size as usize);
    let counts = |it: &Pilot| !it.is_released() && (!it.is_standby() || it.is_being_cancelled());
    let mut members =
        Vec::from_iter(pilots.with_standbys_of(fleet.name()).rev().filter(|(_, it)| counts(it)));
    // A pilot that is being cancelled may yet start, so it counts until a listing shows it gone.
    let counted = members.len();
    members.retain(|(_, pilot)| !pilot.is_being_cancelled() && pilot.presence() != Presence::Left);
    let starting = members.iter().filter(|(_, pilot)| pilot.presence() == Presence::Never).count();

    let surplus_since = (starting > wanted).then(|| fleet.surplus_since.unwrap_or(now));
    let has_lasted = surplus_since.is_some_and(|it| now >= it + SURPLUS_PATIENCE);
    let mut unneeded = if has_lasted { starting - wanted } else { 0 };
    let makes_room = standby::is_crowded_out(pilots, fleet, now);
    let mut over_size = members.len().saturating_sub(size).max(makes_room.into());
    members.sort_by_key(|(_, pilot)| (!pilot.is_pending(), pilot.presence() != Presence::Never));
    let mut changes = Vec::new();
    for (job, pilot) in members {
        let is_lost = pilot.presence() == Presence::Lost;
        // A suspended worker cannot notice that it is idle. Its tasks take a moment to come back as
        // demand.
        let is_stranded = *pilot.state() == JobState::Suspended
            && is_lost
            && pilot.unattended(now) >= SURPLUS_PATIENCE;
        if pilot.presence() == Presence::Never && (unneeded > 0 || over_size > 0) {
            // A pilot that has started will connect, and is then drained or leaves when idle.
            changes.extend(pilot.is_pending().then_some((job, PilotChange::Cancel)));
            (unneeded, over_size) = (unneeded.saturating_sub(1), over_size.saturating_sub(1));
        } else if over_size > 0 {
            changes.push((job, if is_lost { PilotChange::Cancel } else { PilotChange::Drain }));
            over_size -= 1;
        } else if is_stranded && wanted == 0 {
            changes.push((job, PilotChange::Cancel));
        }
    }

    let may_submit = fleet.setback.as_ref().is_none_or(|setback| {
        // While pilots end before they connect, one at a time is enough to learn whether they still
        // do.
        let is_probing = matches!(setback.cause, Cause::NeverConnected { .. }) && starting > 0;
        now >= setback.until && !is_probing
    });
    Balance { changes, surplus_since, may_grow: may_submit && starting < wanted && counted < size }
}
