//! Keeping in touch with the coordinator, and starting one when there is none.

use super::{Effect, Machine};
use scavenge_common::ids::AttemptId;
use scavenge_common::protocol::gang::MemberState;
use scavenge_common::protocol::worker::{FromWorker, Heartbeat, heartbeat_interval};
use scavenge_common::time::{Timestamp, seconds};
use std::time::Duration;

#[derive(Clone, Copy)]
pub(super) enum LinkState {
    Up { heard: Timestamp },
    Down { heal_at: Timestamp },
}

impl Machine {
    fn current_member_states(&self) -> Vec<(AttemptId, MemberState)> {
        self.attempts
            .iter()
            .filter_map(|(id, attempt)| Some((*id, attempt.member_state()?)))
            .collect()
    }

    pub(super) fn heartbeat(&mut self) {
        self.member_states = self.current_member_states();
        self.next_heartbeat = self.now + heartbeat_interval(self.config.lease);
        let seated = self.attempts.iter().map(|(id, attempt)| (*id, attempt.claimed_seat()));
        let spares = self.spares.iter().map(|spare| spare.work.assignment.attempt);
        let others = spares.chain(self.finishing.ids()).chain(self.outbox.attempts());
        let activity =
            self.attempts.iter().filter_map(|(id, it)| Some((*id, it.activity(self.now)?)));
        let heartbeat = Heartbeat {
            info: self.config.info.clone(),
            held: seated.chain(others.map(|id| (id, None))).collect(),
            preparing: self.prerequisites.preparing().collect(),
            time_left: self.config.ends.map(|end| end.since(self.now)),
            warned: self.leaving.as_ref().is_some_and(|leaving| leaving.wants_replacing),
            members: self.member_states.clone(),
            remarks: self.remarks.clone(),
            activity: activity.collect(),
            retired: self.retired.all().collect(),
            yielded: self.owners.clone(),
            grace_left: self.unused_grace(),
        };
        self.effects.push(Effect::Send(FromWorker::Heartbeat(Box::new(heartbeat))));
    }

    pub(super) fn check_link(&mut self) {
        let beat = heartbeat_interval(self.config.lease);
        match self.link {
            LinkState::Up { heard } if self.now.since(heard) > (beat * 3).max(seconds(2)) => {
                self.effects.push(Effect::Reconnect);
                self.unlink();
            }
            LinkState::Up { .. } if self.now >= self.next_heartbeat => {
                self.effects.extend(self.outbox.resend(self.now, beat));
                self.heartbeat();
            }
            LinkState::Up { .. } if self.member_states != self.current_member_states() => {
                self.heartbeat()
            }
            LinkState::Down { heal_at } if self.now >= heal_at && self.may_heal() => {
                self.link = LinkState::Down { heal_at: self.now + self.config.lease + seconds(30) };
                self.is_hosting = true;
                self.effects.push(Effect::HostCoordinator);
            }
            _ => {}
        }
    }

    pub(super) fn unlink(&mut self) {
        if self.is_linked() {
            self.link = LinkState::Down { heal_at: self.now + heal_delay(self.config.lease) };
        }
    }

    pub(super) fn is_linked(&self) -> bool {
        matches!(self.link, LinkState::Up { .. })
    }

    pub(super) fn may_heal(&self) -> bool {
        self.config.heals && !self.is_hosting && self.leaving.is_none()
    }

    /// How long a report waits for its acknowledgement before it goes to the inbox too.
    pub(super) fn post_delay(&self) -> Duration {
        match (self.is_linked(), &self.leaving) {
            (false, _) => Duration::ZERO,
            (true, Some(_)) => Duration::from_millis(500),
            (true, None) => seconds(2),
        }
    }
}

/// A command that is watching the pool gets this long to restart the coordinator first.
pub(super) fn heal_delay(lease: Duration) -> Duration {
    (lease / 2).clamp(seconds(2), seconds(10))
}
