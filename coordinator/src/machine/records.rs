//! What the coordinator remembers. These types are the pool's format.

use super::fleet::FleetRecord;
use super::queue::account::Account;
use super::queue::batch::BatchRecord;
use super::queue::chores::{Chore, ChoreId};
use super::queue::health::{Place, Site, Suspicion};
use super::queue::lineage::Children;
use super::queue::losses::Loss;
use super::queue::task::Task;
use scavenge_common::ids::{AttemptId, BatchId, JobId, Name, TaskId, WorkerId};
use scavenge_common::input::Input;
use scavenge_common::protocol::worker::{Usage, WorkerInfo};
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Verdict;
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// The highest batch id ever given.
    LastBatch(BatchId),
    Worker(WorkerId, WorkerInfo),
    Batch(BatchRecord),
    /// The inputs from this task on. A task with no record of its own is fresh.
    Inputs(TaskId, Vec<Input>),
    Task(TaskId, Task),
    Chore(ChoreId, Chore),
    Fleet(FleetRecord),
    Suspicion(Place, Suspicion),
    /// The tasks that this one has added.
    Lineage(TaskId, Children),
    Account(Account),
    /// The task's `result.json`.
    Result(TaskId, String),
    History(AttemptId, History),
}

/// How one attempt went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub site: Option<Site>,
    pub job: Option<JobId>,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub verdict: Verdict,
    pub exit_code: Option<i32>,
    pub last_words: String,
    #[serde(default)]
    pub usage: Option<Usage>,
    #[serde(default)]
    pub loss: Option<Loss>,
}

#[derive(Clone, Debug)]
pub enum Write {
    Put(Box<Record>),
    /// Every record whose key starts with this one.
    Delete(Key),
}

/// Ordered so that a record comes after those that it refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Vec<u8>);

#[derive(Clone, Copy)]
enum Table {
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
    /// From here on they are held in memory again. The first release looks at none of them.
    Lineage = 110,
    Account,
}

impl Key {
    fn new(table: Table, numbers: &[u32]) -> Self {
        let bytes = numbers.iter().flat_map(|number| number.to_be_bytes());
        Self([table as u8].into_iter().chain(bytes).collect())
    }

    fn wide(table: Table, number: u64) -> Self {
        Self::new(table, &[(number >> 32) as u32, number as u32])
    }

    /// Each part is closed with a NUL, so that no key starts with another.
    fn named(table: Table, parts: &[&str]) -> Self {
        let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
        Self([table as u8].into_iter().chain(bytes).collect())
    }

    /// The records that are read when asked for, and never held in memory.
    pub fn on_demand() -> Range<Self> {
        Self::new(Table::Result, &[])..Self::new(Table::Lineage, &[])
    }

    pub fn result(task: TaskId) -> Self {
        Self::new(Table::Result, &[task.batch.0, task.number])
    }

    /// Of all of the task's attempts.
    pub fn history(task: TaskId) -> Self {
        Self::new(Table::History, &[task.batch.0, task.number])
    }

    pub(super) fn lineage(task: TaskId) -> Self {
        Self::new(Table::Lineage, &[task.batch.0, task.number])
    }

    pub(super) fn worker(id: WorkerId) -> Self {
        Self::wide(Table::Worker, id.0)
    }

    pub(super) fn chore(id: ChoreId) -> Self {
        Self::wide(Table::Chore, id.0)
    }

    pub(super) fn fleet(name: &Name) -> Self {
        Self::named(Table::Fleet, &[name.as_str()])
    }

    pub(super) fn suspicion(place: &Place) -> Self {
        Self::named(Table::Suspicion, &[&place.node, place.device.as_deref().unwrap_or("")])
    }

    pub(super) fn all_of(batch: BatchId) -> [Self; 6] {
        [Table::Batch, Table::Inputs, Table::Task, Table::Lineage, Table::Result, Table::History]
            .map(|table| Self::new(table, &[batch.0]))
    }
}

impl Write {
    /// Whether programs that know only format 2 could not read it back.
    pub fn needs_format_3(&self) -> bool {
        let Self::Put(record) = self else { return false };
        matches!(&**record, Record::History(_, it) if it.verdict.in_older_terms().is_some())
    }
}

impl Record {
    pub fn key(&self) -> Key {
        match self {
            Self::LastBatch(_) => Key::new(Table::LastBatch, &[]),
            Self::Worker(id, _) => Key::worker(*id),
            Self::Batch(batch) => Key::new(Table::Batch, &[batch.id.0]),
            Self::Inputs(first, _) => Key::new(Table::Inputs, &[first.batch.0, first.number]),
            Self::Task(id, _) => Key::new(Table::Task, &[id.batch.0, id.number]),
            Self::Chore(id, _) => Key::chore(*id),
            Self::Fleet(fleet) => Key::fleet(&fleet.name),
            Self::Suspicion(place, _) => Key::suspicion(place),
            Self::Lineage(task, _) => Key::lineage(*task),
            Self::Account(_) => Key::new(Table::Account, &[]),
            Self::Result(task, _) => Key::result(*task),
            Self::History(id, _) => {
                // A rank sorts after the numbers of the first member's chunks.
                let numbers = [id.task.batch.0, id.task.number, id.number, id.rank | 1 << 31];
                Key::new(Table::History, &numbers[..if id.rank == 0 { 3 } else { 4 }])
            }
        }
    }
}
