//! The order in which one class's tasks start.

use crate::machine::format::Turn;
use range_set_blaze::RangeSetBlaze;
use scavenge_common::time::Timestamp;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

/// A ready task's place in line. A lower rank goes first, across batches too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    First,
    /// The task joined the line at this time, having saved this much work. Of tasks that joined
    /// together, the one that has saved the least has the most left, and goes first.
    Since(Timestamp, Duration),
}

/// An index over the waiting tasks' [`Turn`]s. Fresh tasks cost next to nothing here.
#[derive(Default)]
pub struct Line {
    fresh: RangeSetBlaze<u32>,
    returned: BTreeSet<(Rank, u32)>,
    delayed: BTreeSet<(Timestamp, u32)>,
}

impl Line {
    pub(super) fn add_fresh(&mut self, numbers: RangeInclusive<u32>) {
        self.fresh.ranges_insert(numbers);
    }

    pub(super) fn join(&mut self, number: u32, turn: Turn, saved: Duration) {
        match turn {
            Turn::Fresh => self.fresh.insert(number),
            Turn::First => self.returned.insert((Rank::First, number)),
            Turn::Back(since) => self.returned.insert((Rank::Since(since, saved), number)),
            Turn::After(time) => self.delayed.insert((time, number)),
        };
    }

    pub(super) fn leave(&mut self, number: u32, turn: Turn, saved: Duration) {
        match turn {
            Turn::Fresh => self.fresh.remove(number),
            Turn::First => self.returned.remove(&(Rank::First, number)),
            Turn::Back(since) => self.returned.remove(&(Rank::Since(since, saved), number)),
            Turn::After(time) => self.delayed.remove(&(time, number)),
        };
    }

    /// The tasks that could start now, in order. The first fresh one stands for them all.
    pub(super) fn ready(&self, submitted: Timestamp) -> impl Iterator<Item = (Rank, u32)> {
        let rank = Rank::Since(submitted, Duration::ZERO);
        let fresh = self.fresh.first().map(|number| (rank, number));
        let (ahead, behind) = (self.returned.range(..(rank, 0)), self.returned.range((rank, 0)..));
        ahead.copied().chain(fresh).chain(behind.copied())
    }

    pub fn fresh(&self) -> u64 {
        self.fresh.len()
    }

    pub fn has_delayed(&self) -> bool {
        !self.delayed.is_empty()
    }

    /// The tasks whose pause before a retry is over.
    pub fn due(&self, now: Timestamp) -> impl Iterator<Item = u32> {
        self.delayed.iter().take_while(move |(time, _)| *time <= now).map(|(_, number)| *number)
    }
}
