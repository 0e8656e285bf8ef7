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
    /// The pending chores that set results aside, or delete whole batches.
    clearing: BTreeSet<(Name, ChoreId)>,
    /// The pending chores that move something to or from `kept/`.
    keeping: BTreeSet<(Name, ChoreId)>,
    /// How many pending chores run a `--notify` command.
    notices: usize,
    /// For each stuck lane, why its first chore fails.
    stuck: BTreeMap<Lane, String>,
}

impl Chores {
    pub fn restore(&mut self, lane: Lane, id: ChoreId, chore: Chore) {
        self.clearing.extend(cleared_by(&chore).map(|batch| (batch, id)));
        self.keeping.extend(kept_by(&chore).map(|batch| (batch, id)));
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
        if let Some(batch) = kept_by(&chore) {
            self.keeping.remove(&(batch, id));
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

    /// The pending chores that set results aside, or delete whole batches.
    pub fn deletions(&self) -> impl Iterator<Item = &(Lane, Chore)> {
        self.clearing.iter().filter_map(|(_, id)| self.pending.get(id))
    }

    /// Whether the batch's old results are being moved away. None of its tasks may start meanwhile: a
    /// restart could repeat the move after a new result had taken their place.
    pub fn is_clearing(&self, batch: &Name) -> bool {
        of_batch(&self.clearing, batch).next().is_some()
    }

    /// Whether this task's result has yet to be set aside.
    pub fn will_set_aside(&self, batch: &Name, number: u32) -> bool {
        of_batch(&self.clearing, batch).filter_map(|id| self.pending.get(&id)).any(|(_, chore)| {
        matches!(chore, Chore::SetAside { numbers, .. } if numbers.iter().any(|it| it.contains(&number)))
    })
    }

    /// Whether something of the batch's is on its way to or from `kept/`, and not stuck.
    pub fn is_keeping(&self, batch: &Name) -> bool {
        of_batch(&self.keeping, batch).next().is_some()
            && !self.stuck.contains_key(&Lane::Batch(batch.clone()))
    }
}

fn of_batch(chores: &BTreeSet<(Name, ChoreId)>, batch: &Name) -> impl Iterator<Item = ChoreId> {
    let from_here = chores.range((batch.clone(), ChoreId::default())..);
    from_here.take_while(move |(name, _)| name == batch).map(|(_, id)| *id)
}

fn cleared_by(chore: &Chore) -> Option<Name> {
    match chore {
        Chore::SetAside { batch, .. } | Chore::Remove { batch, .. } => Some(batch.clone()),
        _ => None,
    }
}

fn kept_by(chore: &Chore) -> Option<Name> {
    match chore {
        Chore::Keep { batch, .. }
        | Chore::SetAside { batch, .. }
        | Chore::BringBack { batch, .. } => Some(batch.clone()),
        _ => None,
    }
}
