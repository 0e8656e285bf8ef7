//! `--after`: batches that wait for others.

use super::Queue;
use super::batch::Batch;
use scavenge_common::batch::BatchSpec;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::problem::Problem;
use std::sync::Arc;

impl Batch {
    pub(in crate::machine) fn is_done(&self) -> bool {
        self.counts.done == self.counts.total()
    }
}

impl Queue {
    /// The batches that hold this one back, or the name of one that has been removed unfinished.
    ///
    /// A named batch stands for its family too: those that it has added tasks to, and those that
    /// may still add tasks to it. Of those, one that has an `--after` of its own is left out, so
    /// only names can form a cycle.
    pub(in crate::machine) fn awaited<'a>(
        &'a self,
        batch: &'a Batch,
    ) -> Result<Vec<&'a Batch>, &'a Name> {
        let (own, mut awaited) = (batch.record.id, Vec::new());
        for name in &batch.limits().after {
            let named = self.named(name).ok_or(name)?;
            let heirs = self.heirs_of(named.record.id);
            let is_kin = |other: &&Batch| {
                let feeds = self.heirs_of(other.record.id);
                // Its own parent may be waiting for it.
                let may_add = feeds.contains(&named.record.id) && !feeds.contains(&own);
                other.limits().after.is_empty() && (heirs.contains(&other.record.id) || may_add)
            };
            let unfinished = self.batches.values().filter(|other| !other.is_done());
            awaited.extend(
                Some(named).filter(|it| !it.is_done()).into_iter().chain(unfinished.filter(is_kin)),
            );
        }
        Ok(awaited)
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
