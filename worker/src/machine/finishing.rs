//! Attempts that have left their seats, and are settling or being collected.
//!
//! With short tasks there are hundreds, so they are kept apart from those that each event looks at.

use super::Effect;
use super::attempt::Attempt;
use scavenge_common::ids::AttemptId;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Eviction;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Finishing {
    attempts: BTreeMap<AttemptId, Box<Attempt>>,
    deadlines: BTreeSet<(Timestamp, AttemptId)>,
}

impl Finishing {
    pub fn insert(&mut self, id: AttemptId, attempt: Box<Attempt>) {
        self.deadlines.extend(attempt.next_deadline(None).map(|time| (time, id)));
        self.attempts.insert(id, attempt);
    }

    pub fn remove(&mut self, id: AttemptId) -> Option<Box<Attempt>> {
        self.attempts.remove(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = AttemptId> {
        self.attempts.keys().copied()
    }

    pub fn warn(&mut self, why: Eviction, is_final: bool, now: Timestamp) {
        self.deadlines.clear();
        for (id, mut attempt) in std::mem::take(&mut self.attempts) {
            attempt.warn(why, is_final, now);
            self.insert(id, attempt);
        }
    }

    pub fn advance(&mut self, now: Timestamp, effects: &mut Vec<Effect>) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(time, _)| *time <= now) {
            self.deadlines.pop_first();
            effects.extend(self.attempts.get_mut(&id).and_then(|it| it.advance(None, now)));
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(time, _)| *time)
    }
}
