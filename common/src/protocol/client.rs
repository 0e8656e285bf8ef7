//! What commands ask of the coordinator.

use super::receipts::{Amendment, BatchFacts, BatchReceipts};
use super::view::Counts;
use super::view::{Progress, Status, TaskPage, TaskState};
use crate::fleet::{FleetSpec, JobPilots};
use crate::ids::{Name, TaskId};
use crate::input::InputList;
use crate::problem::Problem;
use crate::spec::{BatchSpec, Recipe};
use crate::text::Text;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A message that changes the pool, and is answered once the change is on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Submit(Box<Submission>),
    Retry {
        tasks: Selection,
        redo: bool,
    },
    Cancel(Selection),
    Amend(Amendment),
    Remove(Name),
    RemoveTasks(Selection),
    SetFleet(Box<FleetOrder>),
    ScaleFleet(Name, u32),
    RemoveFleet(Name),
    /// Lifts the quarantine of one node, or of all nodes.
    LiftQuarantine(Option<String>),
    Stop,
    Resume,
}

/// The id that a command draws for one request, which then takes effect once however often it is
/// sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestId(pub u64);

impl RequestId {
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub spec: BatchSpec,
    pub inputs: InputList,
    pub on_change: OnChange,
    pub placement: Placement,
    /// The batch and number of the task that makes the submission, if one does.
    #[serde(default)]
    pub parent: Option<(Name, u32)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_attempt: Option<ParentAttempt>,
    /// The listed tasks whose results are stale, and are to be computed again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<RangeInclusive<u32>>,
    /// The words of the command line, if a person could type it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typed: Option<Vec<Text>>,
}

/// The attempt that makes a submission.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParentAttempt {
    pub number: u32,
    /// Whether the attempt could have gone on from a save, and found none.
    pub found_no_save: bool,
}

/// What to do if the batch exists with another recipe.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OnChange {
    Refuse,
    KeepDone,
    /// Start over only the tasks that have worked with another recipe, or are named as stale.
    RedoStale,
    Redo,
}

/// Which workers may run the batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    AsBefore,
    /// Any worker that is there, that of `run --local` included. No pilots are submitted for the
    /// batch.
    Local,
    /// Any worker but that of `run --local`.
    Anywhere,
    Fleet(Name),
    /// The workers of this fleet, which is set up with the submission or not at all.
    Pilots(Box<FleetOrder>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetOrder {
    /// The fleet's name. Without one, the fleet with the same spec is meant, or a new one.
    pub name: Option<Name>,
    pub spec: FleetSpec,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selection {
    Pool,
    Batch(Name),
    /// What a word means: a job's id, or the batch and all the jobs that have this name.
    Named(String),
    Tasks(Name, Vec<RangeInclusive<u32>>),
    Several(Vec<Selection>),
    /// The one task that has this input, which may also be given as `BATCH/INPUT` or by its file
    /// name alone.
    Input(Text),
    /// The selected tasks, with the tasks that they have added, and so on down.
    Family(Box<Selection>),
}

/// A message that changes nothing, and can be answered without a coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    Status,
    Progress(Selection),
    Tasks {
        tasks: Selection,
        state: Option<TaskState>,
        results: bool,
        history: bool,
        after: Option<TaskId>,
    },
    /// The numbers that these inputs have or would get.
    Numbers(Name, InputList),
    /// A page of the batch's inputs after this task number. Those of removed tasks are left out.
    Inputs(Name, u32),
    /// What the submission would do, or why it would be refused.
    Preview(Box<Submission>),
    /// What one task runs with.
    TaskSpec(TaskId),
    /// The command line that made the batch.
    Typed(Name),
    FleetSpec(Name),
    /// The fleet that is at work on such jobs, if one is.
    JobFleet(Box<JobPilots>),
    /// The batch that a word means. It is refused if the word means several.
    OneBatch(String),
    BatchSpec(Name),
    /// The batch's latest command and the counts of all its tasks, if there is such a batch.
    Latest(Name),
    /// The recipes with which this retry would run tasks again, apart from those of job scripts.
    Recipes {
        tasks: Selection,
        redo: bool,
    },
    /// Whether the store still holds anything of a removed batch.
    IsPurging,
    /// The groups of failed tasks in the batches that have any of these tasks.
    Failures(Selection),
    /// The values of the variables that are named like secrets.
    Secrets,
    /// The removed batches whose files have yet to go.
    Removals,
    /// The receipts of these done tasks, a page at a time. Unless `all` are asked for, those that have
    /// neither an input file nor an output folder are left out.
    Receipts {
        tasks: Selection,
        all: bool,
        after: Option<TaskId>,
    },
    BatchFacts,
}

pub type Reply = Result<Answer, Problem>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Submitted(SubmitSummary),
    /// How many tasks, or other things, were changed.
    Changed(u64),
    Fleet(Name),
    Status(Box<Status>),
    Progress(Box<Progress>),
    Tasks(TaskPage),
    Numbers(Vec<u32>),
    /// The inputs, and the number to ask after for the next page, if there is one.
    Inputs(InputList, Option<u32>),
    Preview(Box<Preview>),
    TaskSpec(Box<TaskSpec>),
    Typed(Option<Vec<Text>>),
    FleetSpec(Option<Box<FleetSpec>>),
    JobFleet(Option<Name>),
    OneBatch(Name),
    BatchSpec(Option<Arc<BatchSpec>>),
    Latest(Option<(Box<BatchSpec>, Counts)>),
    /// How many tasks were put back in the queue or removed, and what that set aside.
    Requeued(u64, SetAside),
    /// How many tasks a [`Request::Cancel`] has ended, and how many of those have their results back.
    Cancelled(u64, u64),
    IsPurging(bool),
    Recipes(Vec<(Name, Recipe)>),
    Removals(Vec<Removal>),
    Failures(Vec<super::view::FailureGroup>),
    Secrets(Vec<Text>),
    /// A page of receipts, which is empty after the last.
    Receipts(Vec<BatchReceipts>),
    BatchFacts(BTreeMap<Name, BatchFacts>),
}

/// What starting tasks over has moved to `kept/`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub results: u64,
    pub checkpoints: u64,
}

impl std::ops::AddAssign for SetAside {
    fn add_assign(&mut self, more: Self) {
        self.results += more.results;
        self.checkpoints += more.checkpoints;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    pub batch: Name,
    /// Whether the removal covers staged files and snapshots, which a new submission could mistake
    /// for its own.
    pub is_of_frozen_files: bool,
    /// Why the removal makes no headway, if it is stuck.
    pub trouble: Option<Problem>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SubmitSummary {
    /// The task numbers of the submitted inputs.
    pub numbers: Vec<RangeInclusive<u32>>,
    pub added: u64,
    pub requeued: u64,
    pub already_done: u64,
    pub fleet: Option<Name>,
    #[serde(default)]
    #[serde(rename = "deleted")]
    pub set_aside: SetAside,
    #[serde(default)]
    pub warnings: Vec<Problem>,
    /// The options that differ from those which the listed tasks had.
    #[serde(default)]
    pub changes: Vec<String>,
    /// The batch of a job script, which is named after the job's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Name>,
    /// The size of the fleet, if the submission has asked for pilots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pilots: Option<u32>,
    /// The batch's tasks that the submission does not list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted: Option<Unlisted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unlisted {
    pub count: u64,
    /// The first ranges of their numbers.
    pub numbers: Vec<RangeInclusive<u32>>,
    pub first_input: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preview {
    pub summary: SubmitSummary,
    /// The task number of each input, in the order of the inputs.
    pub numbers: Vec<u32>,
    /// The tasks that have yet to run afterwards.
    pub to_run: Vec<RangeInclusive<u32>>,
    /// Those of them that have a result now, which may lie outside the pool.
    pub in_place: Vec<RangeInclusive<u32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSpec {
    pub spec: BatchSpec,
    /// The number of the task with the same input, in the batch that `--after-each` names.
    pub previous: Option<u32>,
}
