//! The shared file system: the store, the inbox, work folders and results.

use crate::user::number_in;
use scavenge_common::ids::{AttemptId, BatchId, Name, TaskId};
use scavenge_common::inbox::Letter;
use scavenge_common::protocol::worker::Folders;
use scavenge_common::spec::BatchSpec;
use scavenge_common::time::Timestamp;
use scavenge_coordinator::machine::format::StoredTask;
use scavenge_coordinator::machine::format::{Record, RecordKey, Write};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Disk {
    pub store: BTreeMap<RecordKey, Record>,
    pub inbox: BTreeMap<String, Letter>,
    pub work: BTreeMap<(TaskId, u32), Folder>,
    pub results: BTreeMap<(Name, u32), Folder>,
    /// Results that are set aside, by the attempt that each is named after.
    pub kept: BTreeMap<(Name, u32, u32), Folder>,
    pub is_stopped: bool,
    /// Of every batch that there has been.
    pub names: BTreeMap<BatchId, Name>,
    pub full_until: Timestamp,
}

/// One generation of a task's output and checkpoint.
#[derive(Clone, Debug, Default)]
pub struct Folder {
    /// Milliseconds of work in the checkpoint.
    pub saved: u64,
    /// A bit for each round that has been completed.
    pub rounds: u32,
    /// The attempt that wrote the last of the output, if one got that far.
    pub finished_by: Option<AttemptId>,
}

impl Disk {
    pub fn write(&mut self, write: Write) {
        match write {
            Write::Put(record) => {
                if let Record::Batch(batch) = &*record {
                    self.names.insert(batch.id, batch.spec.name.clone());
                }
                self.store.insert(record.key(), *record);
            }
            Write::Delete(prefix) => self.store.retain(|key, _| !key.0.starts_with(&prefix.0)),
        }
    }

    pub fn batches(&self) -> impl Iterator<Item = (BatchId, &BatchSpec)> {
        let records = self.store.range(RecordKey(vec![3])..RecordKey(vec![4]));
        records.filter_map(|(_, record)| match record {
            Record::Batch(batch) => Some((batch.id, &*batch.spec)),
            Record::Group(..) => None,
            other => panic!("{other:?} is among the batches"),
        })
    }

    /// `None` once it has been removed.
    pub fn spec(&self, batch: BatchId) -> Option<&BatchSpec> {
        self.batches().find(|(id, _)| *id == batch).map(|(_, spec)| spec)
    }

    /// What the task runs with.
    pub fn spec_of(&self, task: TaskId) -> Option<&BatchSpec> {
        let own = self.store.values().find_map(|record| match record {
            Record::Group(batch, group)
                if *batch == task.batch
                    && group.numbers.iter().any(|it| it.contains(&task.number)) =>
            {
                Some(&*group.spec)
            }
            _ => None,
        });
        own.or(self.spec(task.batch))
    }

    /// The tasks of the batch with this name, each with its input.
    pub fn tasks_of(&self, name: &str) -> Vec<(TaskId, u32)> {
        let batch = self.batches().find(|(_, it)| it.name.as_str() == name).map(|(id, _)| id);
        let mut tasks = Vec::new();
        for record in self.store.values() {
            if let Record::Inputs(first, inputs) = record
                && Some(first.batch) == batch
            {
                tasks.extend(
                    (first.number..)
                        .map(|number| TaskId { number, ..*first })
                        .zip(inputs.iter().map(number_in)),
                );
            }
        }
        tasks
    }

    pub fn task(&self, id: TaskId) -> StoredTask {
        match self.store.get(&Record::Task(id, StoredTask::default()).key()) {
            Some(Record::Task(_, task)) => task.clone(),
            _ => StoredTask::default(),
        }
    }

    /// As a worker does before it starts a command. Returns whether it made a copy.
    pub fn make_folders(&mut self, task: TaskId, folders: Folders, resumes: bool) -> bool {
        if self.work.contains_key(&(task, folders.current)) {
            return false;
        }
        let older = if resumes { folders.oldest..folders.current } else { 0..0 };
        let newest = older.filter_map(|generation| self.work.remove(&(task, generation))).last();
        self.work.insert((task, folders.current), newest.clone().unwrap_or_default());
        newest.is_some()
    }
}
