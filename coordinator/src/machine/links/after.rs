//! `--after`: batches that wait for others.

use super::lineage::Lineage;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::problem::Problem;
use std::collections::{BTreeMap, BTreeSet};

/// For each batch with an `--after`, those that must be done first. They form no circle.
#[derive(Default)]
pub struct After(BTreeMap<BatchId, BTreeSet<BatchId>>);

impl After {
    /// A `named` batch stands for its family too: those that it has added tasks to, and those that
    /// may still add tasks to it. A relative is left out only where it would close a circle.
    pub fn new(named: BTreeMap<BatchId, BTreeSet<BatchId>>, lineage: &Lineage) -> Self {
        if named.is_empty() {
            return Self::default();
        }
        // Of two that would wait for each other, the later one does.
        let mut implied = BTreeSet::new();
        let mut imply = |waiter, other| implied.insert((other > waiter, waiter, other));
        for parent in lineage.parents() {
            let heirs = lineage.heirs_of(parent);
            for (&waiter, named) in &named {
                if named.contains(&parent) {
                    heirs.iter().for_each(|heir| _ = imply(waiter, *heir));
                }
                // Its own parent may be waiting for it.
                if !heirs.is_disjoint(named) && !heirs.contains(&waiter) {
                    imply(waiter, parent);
                }
            }
        }
        let mut after = Self(named);
        for (_, waiter, other) in implied {
            if !after.in_order([other]).contains(&waiter) {
                after.0.entry(waiter).or_default().insert(other);
            }
        }
        after
    }

    pub fn awaited_by(&self, waiter: BatchId) -> impl Iterator<Item = BatchId> {
        self.0.get(&waiter).into_iter().flatten().copied()
    }

    pub fn waiters_of(&self, awaited: BatchId) -> impl Iterator<Item = BatchId> {
        self.0.iter().filter(move |(_, others)| others.contains(&awaited)).map(|(id, _)| *id)
    }

    /// These batches and all that they wait for, directly or not, each after those that it awaits.
    pub fn in_order(&self, batches: impl IntoIterator<Item = BatchId>) -> Vec<BatchId> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        // Each with whether those that it awaits have been seen to.
        let mut stack: Vec<_> = batches.into_iter().map(|id| (id, false)).collect();
        while let Some((id, is_ready)) = stack.pop() {
            if is_ready {
                order.push(id);
            } else if seen.insert(id) {
                stack.push((id, true));
                stack.extend(self.awaited_by(id).map(|other| (other, false)));
            }
        }
        order
    }
}

/// Refuses to let batch `name` wait for `awaited` if any of those waits for it. `after` gives the
/// `--after` of any other batch.
pub fn refuse_circle<'a>(
    name: &'a Name,
    awaited: &'a [Name],
    after: impl Fn(&Name) -> &'a [Name],
) -> Result<(), Problem> {
    let mut unvisited: Vec<(&Name, &Name)> = awaited.iter().map(|it| (name, it)).collect();
    let mut waiters: BTreeMap<&Name, &Name> = BTreeMap::new();
    while let Some((waiter, next)) = unvisited.pop() {
        if next == name {
            let back = std::iter::successors(Some(waiter), |it| waiters.get(it).copied());
            let mut circle: Vec<&str> = [name].into_iter().chain(back).map(Name::as_str).collect();
            circle.reverse();
            let cause = format!("--after would make a circle: {}", circle.join(" waits for "));
            return Err(Problem::usage(cause, "leave one of them out"));
        }
        if !waiters.contains_key(next) {
            waiters.insert(next, waiter);
            unvisited.extend(after(next).iter().map(|further| (next, further)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::effects::Outbox;
    use scavenge_common::ids::TaskId;

    #[test]
    fn a_batch_waits_for_the_children_of_those_that_it_names_and_comes_after_them() {
        let [parent, waiter, child, last] = [1, 2, 3, 4].map(BatchId);
        let mut lineage = Lineage::default();
        lineage.add(TaskId { batch: parent, number: 1 }, child, [1].into(), &mut Outbox::default());
        let named = [(waiter, [parent].into()), (last, [waiter].into())];
        let after = After::new(named.into(), &lineage);
        assert_eq!(Vec::from_iter(after.awaited_by(waiter)), [parent, child]);
        assert_eq!(after.in_order([last, waiter])[2..], [waiter, last]);
    }
}
