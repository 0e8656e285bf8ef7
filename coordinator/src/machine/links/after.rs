//! Batches that wait for others: as a whole, or with `--after-each` task by task.

use super::lineage::Lineage;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::problem::Problem;
use std::collections::{BTreeMap, BTreeSet};

/// Which batches wait for which. The waits form no circle.
#[derive(Default)]
pub struct After {
    /// For each batch that waits as a whole, those that it waits for.
    dependencies: BTreeMap<BatchId, BTreeMap<BatchId, Until>>,
    /// For each step of a pipeline, the one before it.
    steps: BTreeMap<BatchId, BatchId>,
}

/// How far an awaited batch must get. The greater value asks for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    Ended,
    Done,
}

impl After {
    /// A `named` batch stands for its family too: those that it has added tasks to, and those that
    /// may still add tasks to it. A relative is left out only where it would close a circle,
    /// perhaps through the `dependencies` of jobs.
    pub fn new(
        named: BTreeMap<BatchId, BTreeMap<BatchId, Until>>,
        steps: BTreeMap<BatchId, BatchId>,
        lineage: &Lineage,
        dependencies: impl Fn(BatchId) -> Vec<BatchId>,
    ) -> Self {
        let mut after = Self { dependencies: named, steps };
        if after.dependencies.is_empty() {
            return after;
        }
        // Of two batches that would wait for each other, only the later one waits.
        let mut implied = BTreeSet::new();
        let mut imply =
            |waiter, other, until| implied.insert((other > waiter, waiter, other, until));
        for parent in lineage.parents() {
            let child_batches = lineage.child_batches_of(parent);
            for (&waiter, named) in &after.dependencies {
                if let Some(until) = named.get(&parent) {
                    child_batches
                        .iter()
                        .for_each(|child_batch| _ = imply(waiter, *child_batch, *until));
                }
                let fed = named.iter().filter(|(it, _)| after.is_fed_by(**it, &child_batches));
                // A batch does not wait for its own parent, which may be waiting for it.
                if let (Some(until), false) =
                    (fed.map(|it| *it.1).max(), child_batches.contains(&waiter))
                {
                    imply(waiter, parent, until);
                }
            }
        }
        for (_, waiter, other, until) in implied {
            if !after.in_order([other], &dependencies).contains(&waiter) {
                let known =
                    after.dependencies.entry(waiter).or_default().entry(other).or_insert(until);
                *known = until.max(*known);
            }
        }
        after
    }

    /// Whether `batch` is one of `these`, or a later step of one.
    pub fn is_fed_by(&self, batch: BatchId, these: &BTreeSet<BatchId>) -> bool {
        std::iter::successors(Some(batch), |it| self.steps.get(it).copied())
            .any(|it| these.contains(&it))
    }

    pub fn awaited_by(&self, waiter: BatchId) -> impl Iterator<Item = (BatchId, Until)> {
        self.dependencies.get(&waiter).into_iter().flatten().map(|(other, until)| (*other, *until))
    }

    /// The batches that run `--after-each` of this one's tasks.
    pub fn next_steps(&self, batch: BatchId) -> Vec<BatchId> {
        self.steps.iter().filter(|(_, previous)| **previous == batch).map(|(id, _)| *id).collect()
    }

    /// These batches and all that they wait for, directly or not, each after those that it awaits.
    /// `dependencies` gives those that a job waits for.
    pub fn in_order(
        &self,
        batches: impl IntoIterator<Item = BatchId>,
        dependencies: impl Fn(BatchId) -> Vec<BatchId>,
    ) -> Vec<BatchId> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        // Each batch comes with whether the batches that it awaits have been visited.
        let mut stack: Vec<_> = batches.into_iter().map(|id| (id, false)).collect();
        while let Some((id, is_ready)) = stack.pop() {
            if is_ready {
                order.push(id);
            } else if seen.insert(id) {
                stack.push((id, true));
                let others = self.awaited_by(id).map(|it| it.0).chain(self.steps.get(&id).copied());
                stack.extend(others.chain(dependencies(id)).map(|other| (other, false)));
            }
        }
        order
    }
}

/// Refuses to let batch `name` wait for `awaited` if any of those waits for it. `after` gives
/// those that any other batch waits for.
pub fn refuse_circle<'a>(
    name: &'a Name,
    awaited: Vec<&'a Name>,
    after: impl Fn(&Name) -> Vec<&'a Name>,
) -> Result<(), Problem> {
    let mut unvisited: Vec<(&Name, &Name)> = awaited.into_iter().map(|it| (name, it)).collect();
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
            unvisited.extend(after(next).into_iter().map(|further| (next, further)));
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
        let named =
            [(waiter, [(parent, Until::Ended)].into()), (last, [(waiter, Until::Done)].into())];
        let after = After::new(named.into(), BTreeMap::new(), &lineage, |_| Vec::new());
        assert_eq!(
            Vec::from_iter(after.awaited_by(waiter)),
            [parent, child].map(|it| (it, Until::Ended))
        );
        assert_eq!(after.in_order([last, waiter], |_| Vec::new())[2..], [waiter, last]);
    }
}
