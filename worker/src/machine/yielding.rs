//! Leaving GPUs to other processes. Which they are, and for how long, the shell finds out.

use super::Machine;
use scavenge_common::protocol::worker::Yielded;
use scavenge_common::seats::DeviceSet;
use scavenge_common::verdict::Eviction;

impl Machine {
    pub(super) fn yield_gpus(&mut self, owners: Yielded) {
        let gpus: DeviceSet = owners.keys().copied().collect();
        (self.yielded, self.owners) = (gpus, owners);
        // The heartbeat goes first, so that the coordinator sends no other task to those seats.
        self.heartbeat();
        let attempts = self.attempts.values_mut().filter(|it| it.is_seated());
        for attempt in attempts.filter(|it| it.work.assignment.seat.devices.overlaps(gpus)) {
            attempt.evict_if_awaiting_gang(Eviction::Preempted, self.now);
            self.effects.extend(attempt.warn(Eviction::Preempted, true, self.now));
        }
    }

    /// Clears the yielded GPUs after each event: an assignment may cross with the heartbeat that
    /// names them, and a warm process becomes idle only later.
    pub(super) fn keep_off_yielded_gpus(&mut self) {
        let attempts = self.attempts.values_mut();
        for attempt in attempts.filter(|it| it.work.assignment.seat.devices.overlaps(self.yielded))
        {
            attempt.hand_back_if_queued(self.now);
        }
        self.effects.extend(self.warm.retire_idle_on(self.yielded));
    }
}
