//! How long a batch's attempts have lately taken, and how fast its tasks get done.

use scavenge_common::protocol::view::Counts;
use scavenge_common::spec::Options;
use scavenge_common::time::{Timestamp, seconds};
use std::collections::VecDeque;
use std::time::Duration;

const DURATIONS_KEPT: usize = 32;
const FINISHES_KEPT: usize = 256;

#[derive(Default)]
pub struct Pace {
    durations: VecDeque<Duration>,
    /// The same durations, shortest first.
    sorted: Vec<Duration>,
    /// When the batch's latest tasks were done.
    finishes: VecDeque<Timestamp>,
}

impl Pace {
    pub(super) fn learn_duration(&mut self, took: Duration) {
        if self.durations.len() == DURATIONS_KEPT
            && let Some(Ok(at)) =
                self.durations.pop_front().map(|it| self.sorted.binary_search(&it))
        {
            self.sorted.remove(at);
        }
        self.sorted.insert(self.sorted.partition_point(|other| *other < took), took);
        self.durations.push_back(took);
    }

    pub(super) fn forget_durations(&mut self) {
        self.durations.clear();
        self.sorted.clear();
    }

    pub(super) fn note_finish(&mut self, now: Timestamp) {
        if self.finishes.len() == FINISHES_KEPT {
            self.finishes.pop_front();
        }
        self.finishes.push_back(now);
    }

    pub fn last_finish(&self) -> Option<Timestamp> {
        self.finishes.back().copied()
    }

    /// The duration that `percent` of the recent attempts stayed within.
    pub fn duration_within(&self, percent: usize) -> Option<Duration> {
        self.sorted.get((self.sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
    }

    /// How long the batch has left: by its recent pace, which includes what evictions cost, or else
    /// by what a task usually takes.
    pub fn time_left(&self, counts: Counts, options: &Options, now: Timestamp) -> Option<Duration> {
        if counts.running == 0 {
            return None;
        }
        let (running, waiting) = (counts.running as f64, counts.waiting as f64);
        let usual = self.duration_within(50).or(options.resources.estimate)?;
        // A night with no pilots says nothing of the pace now.
        let horizon = usual.saturating_mul(10).saturating_add(seconds(60));
        let recent = self.finishes.iter().filter(|time| now.since(**time) < horizon);
        let left = match (recent.clone().count() as f64, recent.min()) {
            (count, Some(first)) if count >= 3.0 * running.max(2.0) => {
                now.since(*first).as_secs_f64() / count * (running / 2.0 + waiting)
            }
            _ => {
                let rounds = options.saving.fixed_rounds();
                usual.as_secs_f64() * f64::from(rounds.unwrap_or(1)) * (0.5 + waiting / running)
            }
        };
        Duration::try_from_secs_f64(left.ceil()).ok()
    }
}
