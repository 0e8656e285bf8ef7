//! Which of a batch's tasks a command's limits are for.

use crate::machine::format::{BatchRecord, Group};
use crate::machine::numbers::Numbers;
use scavenge_common::batch::Limits;
use scavenge_common::ids::Name;

pub enum Reach {
    /// With `keeps_homes`, each task goes on running where it did.
    Batch {
        keeps_homes: bool,
    },
    Only(Numbers),
}

/// Where tasks run: their fleet, and whether on the local worker.
pub fn home(limits: &Limits) -> (Option<Name>, bool) {
    (limits.fleet.clone(), limits.local)
}

impl Reach {
    /// What a task with the `old` limits gets, if it is within reach of a command with the `new`.
    pub fn outcome(&self, old: &Limits, new: &Limits, batch: &Limits) -> Limits {
        let mut limits = new.clone();
        match self {
            Self::Batch { keeps_homes: true } if home(old) != home(batch) => {
                (limits.fleet, limits.local) = home(old);
                limits
            }
            Self::Batch { .. } => limits,
            Self::Only(_) => limits.within(batch),
        }
    }

    /// The batch's groups after a command with these limits.
    pub(super) fn groups(&self, record: &BatchRecord, new: &Limits) -> Vec<Group> {
        let batch = &record.spec.limits;
        let old = record.groups.iter().map(|it| (&it.limits, Numbers::from_iter(&it.numbers)));
        let (usual, parts): (_, Vec<(Limits, Numbers)>) = match self {
            Self::Batch { .. } => {
                (new, old.map(|(limits, all)| (self.outcome(limits, new, batch), all)).collect())
            }
            Self::Only(listed) => {
                let others = old.map(|(limits, all)| (limits.clone(), all - listed));
                (batch, others.chain([(self.outcome(batch, new, batch), listed.clone())]).collect())
            }
        };
        let mut merged: Vec<(Limits, Numbers)> = Vec::new();
        for (limits, numbers) in parts {
            match merged.iter_mut().find(|(known, _)| *known == limits) {
                Some((_, known)) => *known |= numbers,
                None if limits != *usual && !numbers.is_empty() => merged.push((limits, numbers)),
                None => {}
            }
        }
        let group =
            |(limits, all): (Limits, Numbers)| Group { limits, numbers: all.ranges().collect() };
        merged.into_iter().map(group).collect()
    }
}
