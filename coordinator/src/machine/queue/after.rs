//! `--after`: batches that wait for others.

use super::Queue;
use super::batch::Batch;
use scavenge_common::batch::BatchSpec;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::problem::Problem;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

impl Batch {
    fn is_done(&self) -> bool {
        self.counts.done == self.counts.total() && self.record.refusal.is_none()
    }
}

/// For each batch with an `--after`, those that must be done first.
pub type Waits = BTreeMap<BatchId, BTreeSet<BatchId>>;

impl Queue {
    /// A named batch stands for its family too: those that it has added tasks to, and those that may
    /// still add tasks to it. A relative is left out only where it would close a circle.
    pub(super) fn relink(&mut self) {
        let ids: BTreeMap<&Name, BatchId> =
            self.batches.iter().map(|(id, it)| (it.name(), *id)).collect();
        let named = |batch: &Batch| {
            batch.limits().after.iter().filter_map(|name| ids.get(name)).copied().collect()
        };
        let waiters = self.batches.iter().filter(|(_, batch)| !batch.limits().after.is_empty());
        let mut waits: Waits = waiters.map(|(id, batch)| (*id, named(batch))).collect();
        let parents = self.batches.keys().filter(|_| !waits.is_empty());
        let families =
            parents.map(|id| (*id, self.heirs_of(*id))).filter(|(_, heirs)| !heirs.is_empty());
        let mut implied = BTreeSet::new();
        for (parent, heirs) in families {
            for (&waiter, named) in &waits {
                let children = heirs.iter().copied().filter(|_| named.contains(&parent));
                // Its own parent may be waiting for it.
                let may_add = !heirs.is_disjoint(named) && !heirs.contains(&waiter);
                // Of two that would wait for each other, the later one does.
                implied.extend(
                    children.chain(may_add.then_some(parent)).map(|it| (it > waiter, waiter, it)),
                );
            }
        }
        for (_, waiter, other) in implied {
            if !leads_to(&waits, other, waiter) {
                waits.entry(waiter).or_default().insert(other);
            }
        }
        self.waits = waits;
    }

    /// The batches that hold this one back, or the name of one that has been removed unfinished.
    pub(in crate::machine) fn awaited<'a>(
        &'a self,
        batch: &'a Batch,
    ) -> Result<Vec<&'a Batch>, &'a Name> {
        if let Some(removed) = batch.limits().after.iter().find(|name| self.named(name).is_none()) {
            return Err(removed);
        }
        let others = self.waits.get(&batch.record.id).into_iter().flatten();
        Ok(others.filter_map(|id| self.batches.get(id)).filter(|other| !other.is_done()).collect())
    }

    pub(super) fn is_held(&self, batch: &Batch) -> bool {
        !self.awaited(batch).is_ok_and(|awaited| awaited.is_empty())
    }

    pub(super) fn check_after(&self, spec: &BatchSpec) -> Result<(), Problem> {
        let mut paths: Vec<Vec<&Name>> =
            spec.limits.after.iter().map(|it| vec![&spec.name, it]).collect();
        let mut seen = Vec::new();
        while let Some(path) = paths.pop() {
            let last = path[path.len() - 1];
            if *last == spec.name {
                let circle: Vec<&str> = path.iter().map(|name| name.as_str()).collect();
                let cause = format!("--after would make a circle: {}", circle.join(" waits for "));
                return Err(Problem::usage(cause, "leave one of them out"));
            }
            if path.len() == 2 {
                self.find(last).map_err(|Problem { cause, hint, .. }| {
                    let advice = "for a batch that tasks have yet to add, name theirs";
                    Problem::usage(format!("--after: {cause}"), format!("{hint}; {advice}"))
                })?;
            }
            if !seen.contains(&last) {
                seen.push(last);
                let further = self.named(last).into_iter().flat_map(|batch| &batch.limits().after);
                paths.extend(further.map(|next| [&path[..], &[next]].concat()));
            }
        }
        Ok(())
    }

    /// Removing a batch that is done does not undo it for those that waited.
    pub(super) fn excuse_waiters_of(&mut self, id: BatchId) {
        let Some(name) =
            self.batches.get(&id).filter(|it| it.is_done()).map(|it| it.name().clone())
        else {
            return;
        };
        let waiters = self.batches.values_mut().filter(|it| it.limits().after.contains(&name));
        let excuse = |waiter: &mut Batch| {
            Arc::make_mut(&mut waiter.record.spec).limits.after.retain(|other| *other != name);
            waiter.record.id
        };
        for waiter in waiters.map(excuse).collect::<Vec<_>>() {
            self.save_batch(waiter);
        }
    }
}

fn leads_to(waits: &Waits, from: BatchId, to: BatchId) -> bool {
    let (mut seen, mut unvisited) = (BTreeSet::from([from]), vec![from]);
    while let Some(next) = unvisited.pop() {
        unvisited.extend(waits.get(&next).into_iter().flatten().filter(|it| seen.insert(**it)));
    }
    seen.contains(&to)
}
