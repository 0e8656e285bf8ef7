//! Pausing the pool while its disk or quota is full.

use super::Queue;
use crate::machine::Effect;
use scavenge_common::time::{Timestamp, doubled, seconds};

#[derive(Default)]
pub(super) struct Disk {
    /// While the pool is paused, when to look again.
    next_probe: Option<Timestamp>,
    /// Pauses since a task last succeeded. A task that fills the disk all by itself frees it again
    /// when it fails, and must not be retried in a tight loop.
    pauses: u32,
}

impl Queue {
    pub(in crate::machine) fn disk_is_full(&self) -> bool {
        self.disk.next_probe.is_some()
    }

    pub(super) fn pause_for_disk(&mut self) {
        if !self.disk_is_full() {
            self.disk.pauses += 1;
            let pause = doubled(seconds(3), self.disk.pauses, seconds(600));
            self.disk.next_probe = Some(self.now + pause);
            self.log("the pool's disk or quota is full; no task starts until there is room".into());
        }
    }

    pub(super) fn disk_took_a_result(&mut self) {
        self.disk.pauses = 0;
    }

    pub(super) fn probe_disk(&mut self) {
        if self.disk.next_probe.is_some_and(|time| time <= self.now) {
            self.disk.next_probe = Some(self.now + seconds(3));
            self.effects.push(Effect::ProbeDisk);
        }
    }

    pub(in crate::machine) fn disk_probed(&mut self, full: bool) {
        if !full && self.disk.next_probe.take().is_some() {
            self.unplaced = true;
            self.log("the pool's disk has room again".into());
        }
    }
}
