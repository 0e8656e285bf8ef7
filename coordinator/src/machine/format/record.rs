use super::batch::{BatchRecord, ChildTasks, GroupRecord, OwnChildren};
use super::chore::{Chore, ChoreId};
use super::health::{Hardware, Suspicion};
use super::history::History;
use super::key::{RecordKey, Table};
use super::pool::{AccountRecord, FleetRecord};
use super::request::Sweep;
use super::task::StoredTask;
use super::task::is_default;
use scavenge_common::ids::{AttemptId, BatchId, JobId, TaskId, WorkerId};
use scavenge_common::input::InputList;
use scavenge_common::protocol::client::{Answer, RequestId};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::receipt::{Item, Set};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// The highest batch id ever given.
    LastBatch(BatchId),
    Worker(WorkerId, WorkerInfo),
    Batch(BatchRecord),
    /// The inputs from this task on. A task with no record of its own is fresh.
    Inputs(TaskId, InputList),
    Task(TaskId, StoredTask),
    Chore(ChoreId, Chore),
    Fleet(FleetRecord),
    Suspicion(Hardware, Suspicion),
    /// The tasks that this one has listed, and those that it has made.
    Lineage(TaskId, ChildTasks, #[serde(default, skip_serializing_if = "is_default")] OwnChildren),
    Account(AccountRecord),
    /// The task's `result.json`.
    Result(TaskId, String),
    History(AttemptId, History),
    /// The answer to one of the latest requests, with a serial number that gives their order.
    Answer(u64, RequestId, Answer),
    Sweep(Sweep),
    /// The job id from which a new coordinator goes on giving them out.
    NextJob(JobId),
    Group(BatchId, GroupRecord),
    /// What the receipt of the task's result shares with no other.
    Receipt(TaskId, Vec<Item>),
    Set(BatchId, Set),
}

#[derive(Clone, Debug)]
pub enum Write {
    Put(Box<Record>),
    /// Deletes every record whose key starts with this one.
    Delete(RecordKey),
}

impl Record {
    /// Whether the record says what the user has asked for, which no file in the pool shows.
    pub fn is_irreplaceable(&self) -> bool {
        matches!(
            self,
            Self::LastBatch(_)
                | Self::NextJob(_)
                | Self::Batch(_)
                | Self::Group(..)
                | Self::Inputs(..)
                | Self::Fleet(_)
                | Self::Lineage(..)
                | Self::Sweep(_)
                | Self::Chore(_, Chore::SetAside { .. } | Chore::Remove { .. })
        )
    }

    pub fn key(&self) -> RecordKey {
        match self {
            Self::LastBatch(_) => RecordKey::new(Table::LastBatch, &[]),
            Self::Worker(id, _) => RecordKey::worker(*id),
            Self::Batch(batch) => RecordKey::batch(batch.id),
            Self::Group(batch, group) => RecordKey::group(*batch, group.id),
            Self::Inputs(first, _) => RecordKey::of_task(Table::Inputs, *first),
            Self::Task(id, _) => RecordKey::of_task(Table::Task, *id),
            Self::Chore(id, _) => RecordKey::chore(*id),
            Self::Fleet(fleet) => RecordKey::fleet(&fleet.name),
            Self::Suspicion(hardware, _) => RecordKey::suspicion(hardware),
            Self::Lineage(task, ..) => RecordKey::of_task(Table::Lineage, *task),
            Self::Account(_) => RecordKey::new(Table::Account, &[]),
            Self::Result(task, _) => RecordKey::result(*task),
            Self::History(id, _) => RecordKey::attempt(*id),
            Self::Answer(serial, ..) => RecordKey::answer(*serial),
            Self::Sweep(_) => RecordKey::sweep(),
            Self::Receipt(task, _) => RecordKey::receipt(*task),
            Self::Set(batch, set) => RecordKey::set(*batch, set.id),
            Self::NextJob(_) => RecordKey::new(Table::NextJob, &[]),
        }
    }
}
