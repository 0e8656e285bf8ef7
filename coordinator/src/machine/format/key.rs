use super::chore::ChoreId;
use super::health::Hardware;
use scavenge_common::ids::{AttemptId, BatchId, Name, TaskId, WorkerId};
use scavenge_common::receipt::SetId;
use std::ops::Range;

/// A record's key in the store. Keys are ordered so that a record comes after those that it refers
/// to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordKey(pub Vec<u8>);

#[derive(Clone, Copy)]
pub(super) enum Table {
    LastBatch = 1,
    Worker,
    Batch,
    Inputs,
    Task,
    Chore,
    Fleet,
    Suspicion,
    Result = 100,
    History,
    /// The tables from here on are held in memory, like those before `Result`.
    Answer,
    Sweep,
    Lineage = 110,
    Account,
    NextJob,
    Set,
}

impl RecordKey {
    pub(super) fn new(table: Table, numbers: &[u32]) -> Self {
        let bytes = numbers.iter().flat_map(|number| number.to_be_bytes());
        Self([table as u8].into_iter().chain(bytes).collect())
    }

    pub(super) fn of_task(table: Table, task: TaskId) -> Self {
        Self::new(table, &[task.batch.0, task.number])
    }

    fn wide(table: Table, number: u64) -> Self {
        Self::new(table, &[(number >> 32) as u32, number as u32])
    }

    /// A key made of names. Each is closed with a NUL, so that no key starts with another.
    fn named(table: Table, parts: &[&str]) -> Self {
        let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
        Self([table as u8].into_iter().chain(bytes).collect())
    }

    /// The lowest key that any record has.
    pub fn first() -> Self {
        Self::new(Table::LastBatch, &[])
    }

    pub fn workers() -> Self {
        Self::new(Table::Worker, &[])
    }

    /// The keys of the inputs of this task, and of the later tasks of its batch.
    pub fn inputs_from(first: TaskId) -> Range<Self> {
        Self::of_task(Table::Inputs, first)..Self::new(Table::Inputs, &[first.batch.0, u32::MAX])
    }

    /// This key and, if it is a batch's, the key prefixes of all that batch's other records.
    pub fn with_dependents(&self) -> Vec<Self> {
        let id = self.0.last_chunk().map(|id| BatchId(u32::from_be_bytes(*id)));
        let remains = id.filter(|id| Self::batch(*id) == *self).map(Self::remains_of);
        [self.clone()].into_iter().chain(remains.into_iter().flatten()).collect()
    }

    /// The keys of the records that are read when asked for, and never held in memory.
    pub fn on_demand() -> Range<Self> {
        Self::new(Table::Result, &[])..Self::new(Table::Answer, &[])
    }

    pub fn result(task: TaskId) -> Self {
        Self::of_task(Table::Result, task)
    }

    /// The high bit sorts a receipt after the chunks of its task's result.
    pub fn receipt(task: TaskId) -> Self {
        Self::new(Table::Result, &[task.batch.0, task.number, 1 << 31])
    }

    pub fn set(batch: BatchId, id: SetId) -> Self {
        Self::new(Table::Set, &[batch.0, (id.0 >> 32) as u32, id.0 as u32])
    }

    /// The key prefix of the histories of all of the task's attempts.
    pub fn history(task: TaskId) -> Self {
        Self::of_task(Table::History, task)
    }

    pub(super) fn attempt(id: AttemptId) -> Self {
        // The high bit sorts a rank after the chunk numbers of the first member's record.
        let numbers = [id.task.batch.0, id.task.number, id.number, id.rank | 1 << 31];
        Self::new(Table::History, &numbers[..if id.rank == 0 { 3 } else { 4 }])
    }

    pub fn worker(id: WorkerId) -> Self {
        Self::wide(Table::Worker, id.0)
    }

    pub fn chore(id: ChoreId) -> Self {
        Self::wide(Table::Chore, id.0)
    }

    pub fn fleet(name: &Name) -> Self {
        Self::named(Table::Fleet, &[name.as_str()])
    }

    pub fn suspicion(Hardware { node, device }: &Hardware) -> Self {
        Self::named(Table::Suspicion, &[node, device.as_deref().unwrap_or("")])
    }

    pub fn answer(serial: u64) -> Self {
        Self::wide(Table::Answer, serial)
    }

    pub fn sweep() -> Self {
        Self::new(Table::Sweep, &[])
    }

    pub fn batch(id: BatchId) -> Self {
        Self::new(Table::Batch, &[id.0])
    }

    /// A group's key starts with its batch's, so that it is deleted with it. The high bit sorts it
    /// after the chunks of the batch's own record.
    pub fn group(batch: BatchId, id: u32) -> Self {
        Self::new(Table::Batch, &[batch.0, id | 1 << 31])
    }

    /// The key prefixes of what a removed batch leaves, in the order in which to delete it. Inputs
    /// go last, as inputs without their batch tell a restart that the deletion is unfinished.
    pub fn remains_of(batch: BatchId) -> [Self; 6] {
        [Table::Task, Table::Lineage, Table::Result, Table::History, Table::Set, Table::Inputs]
            .map(|table| Self::new(table, &[batch.0]))
    }
}
