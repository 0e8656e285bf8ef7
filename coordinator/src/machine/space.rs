//! Pausing the pool while its disk or quota is full.

use super::effects::{Effect, Outbox};
use scavenge_common::ids::TaskId;
use scavenge_common::time::{Timestamp, doubled, seconds};

/// A task that has written fewer bytes than this has met a disk that was full already.
const LEAST_BLAMED: u64 = 1 << 20;

#[derive(Default)]
pub struct DiskPause {
    /// While the pool is paused, when to look again.
    next_probe: Option<Timestamp>,
    /// Pauses since a task last succeeded. A task that fills the disk all by itself frees it again
    /// when it fails, and must not be retried in a tight loop.
    pauses: u32,
    /// The task that is likeliest to have filled the disk in the latest pause, and its bytes.
    filler: Option<(TaskId, u64)>,
    /// The filler of the pause before, which may well fill the disk again.
    last_filler: Option<(TaskId, u64)>,
}

impl DiskPause {
    pub fn is_full(&self) -> bool {
        self.next_probe.is_some()
    }

    pub fn note_full(&mut self, now: Timestamp, out: &mut Outbox) {
        if !self.is_full() {
            self.pauses += 1;
            self.last_filler = self.filler.take();
            self.next_probe = Some(now + doubled(seconds(3), self.pauses, seconds(600)));
            out.log("the pool's disk or quota is full; no task starts until there is room".into());
        }
    }

    /// Whether a task that found the disk full after writing `bytes` has filled it itself. It has
    /// not if that is near the `usual` size of its batch's results, or another task wrote far more.
    pub fn blames(&mut self, task: TaskId, bytes: u64, usual: u64) -> bool {
        if bytes < LEAST_BLAMED.max(usual * 2) {
            return false;
        }
        if self.filler.is_none_or(|(_, most)| bytes > most) {
            self.filler = Some((task, bytes));
        }
        let mut fillers = self.filler.into_iter().chain(self.last_filler);
        fillers.all(|(other, most)| other == task || bytes >= most / 2)
    }

    pub fn filler(&self) -> Option<(TaskId, u64)> {
        self.filler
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

    pub fn probed(&mut self, is_full: bool, now: Timestamp, out: &mut Outbox) {
        if is_full {
            self.note_full(now, out);
        } else if self.next_probe.take().is_some() {
            out.replan();
            out.log("the pool's disk has room again".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use scavenge_common::ids::BatchId;

    #[test]
    fn only_a_task_that_wrote_unusually_much_is_blamed_for_a_full_disk() {
        let [large, small] = [1, 2].map(|number| TaskId { batch: BatchId(1), number });
        let (mut space, mut out) = (DiskPause::default(), Outbox::default());
        space.note_full(Timestamp(0), &mut out);
        assert!(!space.blames(small, 900 << 10, 0));
        assert!(!space.blames(large, 90 << 20, 50 << 20));
        assert!(space.blames(large, 90 << 20, 1 << 20));
        assert!(!space.blames(small, 9 << 20, 0));

        space.probed(false, Timestamp(1), &mut out);
        space.note_full(Timestamp(2), &mut out);
        assert!(!space.blames(small, 9 << 20, 0));
    }
}
