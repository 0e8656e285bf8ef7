//! Pausing the pool while its disk or quota is full.

use super::effects::{Effect, Outbox};
use scavenge_common::time::{Timestamp, doubled, seconds};

#[derive(Default)]
pub struct Space {
    /// While the pool is paused, when to look again.
    next_probe: Option<Timestamp>,
    /// Pauses since a task last succeeded. A task that fills the disk all by itself frees it again
    /// when it fails, and must not be retried in a tight loop.
    pauses: u32,
}

impl Space {
    pub fn is_full(&self) -> bool {
        self.next_probe.is_some()
    }

    pub fn note_full(&mut self, now: Timestamp, out: &mut Outbox) {
        if !self.is_full() {
            self.pauses += 1;
            self.next_probe = Some(now + doubled(seconds(3), self.pauses, seconds(600)));
            out.log("the pool's disk or quota is full; no task starts until there is room".into());
        }
    }

    pub fn note_result(&mut self) {
        self.pauses = 0;
    }

    pub fn probe_if_due(&mut self, now: Timestamp, out: &mut Outbox) {
        if self.next_probe.is_some_and(|time| time <= now) {
            self.next_probe = Some(now + seconds(3));
            out.push(Effect::ProbeDisk);
        }
    }

    pub fn probed(&mut self, is_full: bool, out: &mut Outbox) {
        if !is_full && self.next_probe.take().is_some() {
            out.replan();
            out.log("the pool's disk has room again".into());
        }
    }
}
