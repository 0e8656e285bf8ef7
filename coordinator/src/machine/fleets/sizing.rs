//! How much memory each pilot is ordered with, where the user has not fixed that. It is in MiB.

use super::pilot::{Cancel, Pilot, Presence};
use super::{Fleet, Fleets};
use scavenge_common::fleet::PilotShape;
use scavenge_common::seats::Needs;
use std::cmp::Reverse;

impl Fleet {
    /// `None` if its pilots cannot be ordered larger.
    pub fn most_memory(&self) -> Option<u32> {
        self.record.spec.most_memory.map(|most| most.min(self.memory_cap))
    }

    /// What to order for tasks with these needs. `None` if the usual will do, or has to.
    pub fn memory_for(&self, needs: Needs) -> Option<u32> {
        self.shape().memory_for(needs, self.most_memory()?)
    }

    /// That of a pilot which is ordered for tasks with these needs.
    pub fn shape_for(&self, needs: Needs) -> PilotShape {
        let mut shape = self.shape();
        shape.capacity.memory = self.memory_for(needs).or(shape.capacity.memory);
        shape
    }
}

impl Fleets {
    /// Large pilots may wait long, so they get only half of the fleet's places while they do.
    pub(super) fn next_size(&self, fleet: &Fleet) -> Option<u32> {
        let is_coming = |it: &&Pilot| it.presence == Presence::Never && it.cancel == Cancel::No;
        let coming = self.of(fleet.name()).map(|it| it.1).filter(is_coming);
        let mut coming = Vec::from_iter(coming.map(|pilot| pilot.memory));
        coming.sort_by_key(|size| Reverse(*size));
        let modest = fleet.need.modest_size;
        if coming.iter().filter(|size| **size > modest).count() >= fleet.record.size as usize / 2 {
            return modest;
        }
        let mut wanted = fleet.need.sizes.iter().enumerate();
        wanted
            .find(|(at, size)| coming.get(*at).is_none_or(|it| it < size))
            .map_or(modest, |it| *it.1)
    }

    /// Pending pilots that could run none of the waiting tasks make way for larger ones.
    pub(super) fn cancel_the_small(&mut self) {
        for (id, pilot) in &mut self.pilots {
            let Some(fleet) = self.fleets.get(&id.fleet).filter(|it| it.wants_pilots()) else {
                continue;
            };
            // What an earlier coordinator ordered is not known.
            let memory = pilot.submitted.and(pilot.memory.or(fleet.shape().capacity.memory));
            let least = fleet.need.least_memory.max(fleet.memory_floor.unwrap_or(0));
            let is_small = memory.is_some_and(|it| it < least);
            if is_small && pilot.is_pending() && pilot.cancel == Cancel::No {
                pilot.cancel = Cancel::Due;
            }
        }
    }
}
