//! File work that has been decided on. A chore is stored with its decision and forgotten once done,
//! so a restart finishes it; each can be done twice.

use super::effects::{Effect, Outbox};
use super::format::{Chore, ChoreId, Record, RecordKey};
use scavenge_common::ids::Name;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Chores {
    last: ChoreId,
    pending: BTreeMap<ChoreId, Chore>,
    /// Those of them that delete results.
    clearing: BTreeSet<(Name, ChoreId)>,
    stuck: Option<String>,
}

impl Chores {
    pub fn restore(&mut self, id: ChoreId, chore: Chore) {
        self.clearing.extend(cleared_by(&chore).map(|batch| (batch, id)));
        self.pending.insert(id, chore);
        self.last = id;
    }

    /// Asks again for those that the last coordinator left.
    pub fn resume(&self, out: &mut Outbox) {
        self.pending.iter().for_each(|(id, chore)| out.push(Effect::Chore(*id, chore.clone())));
    }

    pub fn add(&mut self, chore: Chore, out: &mut Outbox) {
        let id = ChoreId(self.last.0 + 1);
        out.put(Record::Chore(id, chore.clone()));
        out.push(Effect::Chore(id, chore.clone()));
        self.restore(id, chore);
    }

    pub fn finish(&mut self, id: ChoreId, out: &mut Outbox) -> Option<Chore> {
        let chore = self.pending.remove(&id)?;
        if let Some(batch) = cleared_by(&chore) {
            self.clearing.remove(&(batch, id));
        }
        self.stuck = None;
        out.delete(RecordKey::chore(id));
        out.replan();
        Some(chore)
    }

    pub fn note_stuck(&mut self, cause: String) {
        self.stuck = Some(cause);
    }

    pub fn stuck(&self) -> Option<&String> {
        self.stuck.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Nothing of a batch may start while its old results are being deleted: a restart could
    /// repeat the deletion after a new result had taken their place.
    pub fn is_clearing(&self, batch: &Name) -> bool {
        let mut from_here = self.clearing.range((batch.clone(), ChoreId::default())..);
        from_here.next().is_some_and(|(name, _)| name == batch)
    }
}

fn cleared_by(chore: &Chore) -> Option<Name> {
    match chore {
        Chore::Clear { batch, .. } | Chore::Remove { batch, .. } => Some(batch.clone()),
        Chore::Publish { .. } | Chore::Discard { .. } => None,
    }
}
