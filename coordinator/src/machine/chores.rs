//! File work that has been decided on. A chore is stored with its decision and forgotten once done,
//! so a restart finishes it; each can be done twice.

use super::effects::{Effect, Lane, Outbox};
use super::format::{Chore, ChoreId, Record, RecordKey};
use scavenge_common::ids::Name;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Chores {
    last: ChoreId,
    pending: BTreeMap<ChoreId, (Lane, Chore)>,
    /// The pending chores that delete results or whole batches.
    clearing: BTreeSet<(Name, ChoreId)>,
    /// How many pending chores run a `--notify` command.
    notices: usize,
    /// For each stuck lane, why its first chore fails.
    stuck: BTreeMap<Lane, String>,
}

impl Chores {
    pub fn restore(&mut self, lane: Lane, id: ChoreId, chore: Chore) {
        self.clearing.extend(cleared_by(&chore).map(|batch| (batch, id)));
        self.notices += usize::from(lane == Lane::Notices);
        self.pending.insert(id, (lane, chore));
        self.last = id;
    }

    /// Asks the shell again for the chores that the last coordinator left unfinished.
    pub fn resume(&self, out: &mut Outbox) {
        for (id, (lane, chore)) in &self.pending {
            out.push(Effect::Chore(lane.clone(), *id, chore.clone()));
        }
    }

    pub fn add(&mut self, lane: Lane, chore: Chore, out: &mut Outbox) {
        let id = ChoreId(self.last.0 + 1);
        out.put(Record::Chore(id, chore.clone()));
        out.push(Effect::Chore(lane.clone(), id, chore.clone()));
        self.restore(lane, id, chore);
    }

    pub fn finish(&mut self, id: ChoreId, out: &mut Outbox) -> Option<Chore> {
        let (lane, chore) = self.pending.remove(&id)?;
        if let Some(batch) = cleared_by(&chore) {
            self.clearing.remove(&(batch, id));
        }
        self.notices -= usize::from(lane == Lane::Notices);
        self.stuck.remove(&lane);
        out.delete(RecordKey::chore(id));
        out.replan();
        Some(chore)
    }

    pub fn note_stuck(&mut self, id: ChoreId, cause: String) {
        if let Some((lane, _)) = self.pending.get(&id) {
            self.stuck.insert(lane.clone(), cause);
        }
    }

    pub fn stuck(&self) -> &BTreeMap<Lane, String> {
        &self.stuck
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_notifying(&self) -> bool {
        self.notices > 0
    }

    pub fn are_all_stuck(&self) -> bool {
        self.pending.values().all(|(lane, _)| self.stuck.contains_key(lane))
    }

    /// The pending chores that delete results or whole batches.
    pub fn deletions(&self) -> impl Iterator<Item = &(Lane, Chore)> {
        self.clearing.iter().filter_map(|(_, id)| self.pending.get(id))
    }

    /// Whether the batch's old results are being deleted. None of its tasks may start meanwhile: a
    /// restart could repeat the deletion after a new result had taken their place.
    pub fn is_clearing(&self, batch: &Name) -> bool {
        let mut from_here = self.clearing.range((batch.clone(), ChoreId::default())..);
        from_here.next().is_some_and(|(name, _)| name == batch)
    }
}

fn cleared_by(chore: &Chore) -> Option<Name> {
    match chore {
        Chore::Clear { batch, .. } | Chore::Remove { batch, .. } => Some(batch.clone()),
        Chore::Publish { .. } | Chore::Discard { .. } | Chore::Tidy(_) | Chore::Notify(_) => None,
    }
}
