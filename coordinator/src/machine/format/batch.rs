use super::history::Loss;
use super::task::is_default;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::problem::Problem;
use scavenge_common::seats::Learned;
use scavenge_common::spec::{BatchSpec, Options};
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchRecord {
    pub id: BatchId,
    /// What holds for the whole batch, and what its first command gave to the tasks in no group.
    pub spec: Arc<BatchSpec>,
    pub revision: u32,
    pub submitted: Timestamp,
    /// How many failed tasks the user has seen and asked to go on from.
    pub forgiven: u64,
    /// How many tasks were done with an earlier recipe, and so say nothing of the present one.
    pub done_before: u64,
    /// Every snapshot that the batch's recipes have used.
    #[serde(default)]
    pub snapshots: Vec<String>,
    /// A task made this batch, so it runs where that task does.
    #[serde(rename = "is_adopted", default)]
    pub is_from_task: bool,
    /// The user has changed or redone the batch's parent, whose next submission may then change the
    /// batch too.
    #[serde(default)]
    pub may_change: bool,
    /// Why a submission that one of the batch's tasks made through the inbox was refused.
    #[serde(default)]
    pub refusal: Option<Problem>,
    /// Why the batch's container starts on no worker.
    #[serde(rename = "breakdown", default)]
    pub container_failure: Option<String>,
    /// A task that has lost work since the batch was last asked for, and one of the largest losses.
    #[serde(default)]
    pub loss: Option<(u32, Loss)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub eras: Eras,
    /// A digest of the paths that several tasks had as their only outputs, and one of those paths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overwritten: Option<(u64, Text)>,
    /// The groups of a pool before format 7, until they have records of their own.
    #[serde(rename = "groups", default)]
    pub old_groups: Vec<OldGroup>,
    /// The highest id that a group of the batch has had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_group: u32,
    /// The group of the latest command. Zero stands for `spec`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latest_group: u32,
    /// How many pilots the batch has asked of each fleet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pilots: BTreeMap<Name, u32>,
    #[serde(rename = "lessons", default)]
    pub learned_memory: Vec<LearnedMemory>,

    /// What the batch's `--notify` command was last told of.
    #[serde(default)]
    pub notified: Option<NotifyReason>,
    /// Set for a job that a task has submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<Chain>,
    /// The latest command line that listed most of the batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typed: Option<Vec<Text>>,
}

/// A job's place among jobs that submit jobs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    /// The batch that the user submitted, and that the chain began with.
    pub first: BatchId,
    /// How often the task that submitted this job had been evicted or had failed by then.
    pub setbacks: u32,
    /// How many jobs in a row before this one ran too briefly to have done any work.
    pub quick_links: u32,
    /// Whether the job is held because its chain has run away.
    pub is_stopped: bool,
}

/// Tasks that were last listed by commands with the same recipe, options and variables. No task is
/// in two groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupRecord {
    pub id: u32,
    pub spec: Arc<BatchSpec>,
    pub numbers: Vec<RangeInclusive<u32>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldGroup {
    #[serde(rename = "limits")]
    pub options: Options,
    pub numbers: Vec<RangeInclusive<u32>>,
}

/// What tasks that ran out of memory have shown of all tasks that state the same need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedMemory {
    pub stated: Option<u32>,
    pub learned: Learned,
    /// How often one of these tasks did not fit even with a worker to itself.
    pub misfits: u32,
}

/// Why a `--notify` command is run. The counts tell each notice from the last one of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NotifyReason {
    Ended { tasks: u64, attempts: u64 },
    NeedsAPerson { done: u64 },
}

/// How a pool before format 7 knew results to be out of date. Each task names the era that it ran in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Eras {
    pub current: u32,
    /// The earlier goals of all tasks in order, each with the last era that had it.
    goals: Vec<(u32, Goal)>,
    /// The last era before an awaited batch changed, and the name of that batch.
    old_inputs: Option<(u32, Name)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Goal {
    rounds: Option<u32>,
    until: Option<Text>,
    require: Vec<Text>,
    gang: Option<u32>,
}

impl Eras {
    /// Whether a result of this era is not what a task with these options would give now.
    pub fn has_outdated(
        &self,
        era: u32,
        Options { saving, outputs, execution, .. }: &Options,
    ) -> bool {
        let falls_short = |(_, it): &(u32, Goal)| {
            (it.rounds, &it.until, it.gang)
                != (saving.fixed_rounds(), &saving.until, execution.gang)
                || outputs.require.iter().any(|file| !it.require.contains(file))
        };
        self.old_inputs.as_ref().is_some_and(|(last, _)| era <= *last)
            || self.goals.iter().find(|(last, _)| era <= *last).is_some_and(falls_short)
    }
}

/// The tasks that one task has added.
pub type ChildTasks = Vec<(BatchId, Vec<RangeInclusive<u32>>)>;

/// The tasks that would not be there but for one task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnChildren {
    pub tasks: ChildTasks,
    /// The last of that task's attempts to have listed any.
    pub attempt: u32,
}

impl BatchRecord {
    pub fn new(id: BatchId, spec: BatchSpec, submitted: Timestamp) -> Self {
        Self {
            id,
            spec: Arc::new(spec),
            revision: 1,
            submitted,
            forgiven: 0,
            done_before: 0,
            snapshots: Vec::new(),
            is_from_task: false,
            may_change: false,
            refusal: None,
            container_failure: None,
            loss: None,
            eras: Eras::default(),
            overwritten: None,
            old_groups: Vec::new(),
            last_group: 0,
            latest_group: 0,
            pilots: BTreeMap::new(),
            learned_memory: Vec::new(),

            notified: None,
            chain: None,
            typed: None,
        }
    }
}
