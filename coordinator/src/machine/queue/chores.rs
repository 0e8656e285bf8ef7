//! File work that the queue has decided on. A chore is stored with its decision and forgotten once
//! done, so a restart finishes it; each can be done twice.

use super::Queue;
use super::task::{State, Turn};
use crate::machine::Effect;
use crate::machine::records::{Key, Record};
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::protocol::worker::Folders;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChoreId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Chore {
    /// Move an accepted output into `results/`.
    Publish {
        task: TaskId,
        batch: Name,
        folder: u32,
        /// The name under which its checkpoint folder goes with it.
        #[serde(default)]
        kept_checkpoint: Option<String>,
    },
    /// Delete output and checkpoint folders that nothing will use.
    Discard { task: TaskId, folders: Folders },
    /// Delete published results.
    Clear { batch: Name, numbers: Vec<RangeInclusive<u32>> },
    /// Delete all of a batch's files, and the snapshots that no other batch uses.
    Remove {
        id: BatchId,
        batch: Name,
        #[serde(default)]
        snapshots: Vec<String>,
    },
}

impl Queue {
    pub(super) fn add_chore(&mut self, chore: Chore) {
        self.last_chore.0 += 1;
        self.put(Record::Chore(self.last_chore, chore.clone()));
        self.effects.push(Effect::Chore(self.last_chore, chore.clone()));
        self.chores.insert(self.last_chore, chore);
    }

    pub(super) fn discard(&mut self, task: TaskId, folders: Option<Folders>) {
        if let Some(folders) = folders {
            self.add_chore(Chore::Discard { task, folders });
        }
    }

    pub(in crate::machine) fn finish_chore(&mut self, id: ChoreId, output_was_there: bool) {
        let Some(chore) = self.chores.remove(&id) else { return };
        self.delete(Key::chore(id));
        self.stuck_chore = None;
        self.unplaced = true;
        let Chore::Publish { task: id, .. } = chore else { return };
        if self.task(id).is_none_or(|task| task.state != State::Publishing) {
            return;
        }
        if output_was_there {
            return self.edit(id, |task| task.state = State::Done);
        }
        self.log(format!("the output of {} has vanished; it will run again", self.label(id)));
        self.edit(id, |task| {
            (task.state, task.rounds_done) = (State::Waiting(Turn::First), 0);
            (task.has_output, task.has_result) = (false, false);
        });
    }

    /// Nothing of a batch may start while its old results are being deleted: a restart could
    /// repeat the deletion after a new result had taken their place.
    pub(super) fn is_clearing(&self, name: &Name) -> bool {
        self.chores.values().any(|chore| match chore {
            Chore::Clear { batch, .. } | Chore::Remove { batch, .. } => batch == name,
            _ => false,
        })
    }
}
