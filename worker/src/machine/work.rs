//! What the machine asks to have run, and how that can end.

use super::{Prepared, WarmId};
use scavenge_common::protocol::activity::Usage;
use scavenge_common::protocol::gang::Rendezvous;
use scavenge_common::protocol::saves::Cost;
use scavenge_common::protocol::worker::Assignment;
use scavenge_common::receipt::Receipt;
use scavenge_common::spec::{BatchSpec, CONTINUE, Checkpoint};
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Repeat;
use scavenge_common::verdict::{Eviction, Failure, MemoryShortage, Verdict};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

pub type Variant = (Option<u32>, bool, Option<Checkpoint>, [bool; 2]);

/// An assignment with its batch's spec, in which the options are the task's own.
#[derive(Debug)]
pub struct Work {
    pub assignment: Assignment,
    pub spec: Arc<BatchSpec>,
}

impl Work {
    /// Whether this attempt's output is the task's. Of a gang, only the first member's is.
    pub fn leads(&self) -> bool {
        self.assignment.attempt.rank == 0
    }

    /// The task's name, as `BATCH/NUMBER`.
    pub fn task_name(&self) -> String {
        format!("{}/{}", self.spec.name, self.assignment.attempt.task.number)
    }

    /// Whether the command has failed. `None` if it has not run to an end of its own.
    pub fn has_failed(&self, status: &Status) -> Option<bool> {
        match status {
            Status::Code(0) => Some(false),
            Status::Code(CONTINUE) => Some(self.spec.is_job_script()),
            Status::Code(_) | Status::Signal(_) | Status::Failed(_) => Some(true),
            _ => None,
        }
    }

    /// All of the task's options that decide what a command or `--setup` starts with.
    pub(super) fn variant(&self) -> Variant {
        let options = &self.spec.options;
        (
            options.resources.needs.cpus,
            options.resources.needs.is_a_share(),
            options.saving.checkpoint,
            [options.execution.mps, options.execution.no_trace],
        )
    }

    /// The verdict for a `step` that has ended with `status`. `None` while the `--until` check has
    /// yet to say.
    pub(super) fn judge(&self, step: Step, status: &Status) -> Option<Verdict> {
        let options = &self.spec.options;
        let rounds_remain =
            options.saving.rounds.is_some_and(|rounds| self.assignment.round < rounds);
        Some(match (step, status) {
            (Step::Command, Status::Code(0)) if options.saving.until.is_some() && self.leads() => {
                return None;
            }
            (Step::Command, Status::Code(0)) if rounds_remain => Verdict::NextRound,
            (_, Status::Code(0)) => Verdict::Done,
            (Step::Until, Status::Code(126 | 127)) => Verdict::Failed(Failure::UntilCannotRun),
            (Step::Until, Status::Code(_)) => Verdict::NextRound,
            (_, Status::Code(CONTINUE)) if !self.spec.is_job_script() => Verdict::NextRound,
            (_, Status::Code(code)) => Verdict::Failed(Failure::Exit(*code)),
            (_, Status::Signal(signal)) => Verdict::Failed(Failure::Signal(*signal)),
            (_, Status::CannotStart(cause)) => Verdict::Failed(Failure::CannotStart(cause.clone())),
            (_, Status::Failed(failure)) => Verdict::Failed(failure.clone()),
            (_, Status::DiskFull) => Verdict::DiskFull,
            (_, Status::Repeat(why)) => Verdict::Repeat(why.clone()),
            (_, Status::KeeperLost | Status::Saved | Status::Withdrawn | Status::Ready(_)) => {
                Verdict::Evicted(Eviction::Lost)
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A gang's member proposes or probes the gang's rendezvous.
    Rendezvous,
    Command,
    /// The `--until` check, after the command has succeeded.
    Until,
}

/// One step of some work, with all that has been readied for it.
#[derive(Debug)]
pub struct Launch {
    pub work: Arc<Work>,
    pub step: Step,
    pub prepared: Vec<Arc<Prepared>>,
    /// The warm process to ask, which is started if need be.
    pub warm: Option<WarmId>,
    pub rendezvous: Option<Rendezvous>,
    pub time: Timestamp,
}

/// How a command is told to save and stop. Its warning file appears, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub signal: Option<i32>,
    /// How long the command has before it is killed.
    pub grace: Duration,
}

/// What a keeper has seen of a running command.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ActivitySample {
    /// How long ago the command last used CPU.
    pub idle: Duration,
    /// How long ago the command last printed, if it has.
    pub silent: Option<Duration>,
    /// Whether the command has started a step in Slurm.
    pub has_step: bool,
}

/// What the saver of an attempt's processes has done.
#[derive(Debug)]
pub enum SaverNews {
    /// The task runs, and can be saved. It was restored if the `cost` of its last save is known, and had
    /// then run for `inherited`. Images with `forfeited` more work were of no use.
    Started {
        inherited: Duration,
        forfeited: Duration,
        cost: Option<Cost>,
    },
    /// An image is whole in the pool. It shows the task as it was `age` ago.
    Saved {
        cost: Cost,
        bytes: u64,
        age: Duration,
    },
    Refused {
        cause: String,
        pause: Duration,
    },
    /// Why an image was not restored, or why the task will not be saved.
    Note(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exit {
    pub status: Status,
    pub log_tail: String,
    pub details: ExitDetails,
    pub usage: Option<Usage>,
}

/// What is known of a command that has ended, beside its status.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExitDetails {
    /// The JSON that a warm process returned.
    pub result: Option<String>,
    /// Whether the command started a step in Slurm, which a preemption signals behind the worker's
    /// back.
    pub has_step: bool,
    /// Whether the job script has submitted itself, so that a later job may finish its work.
    pub has_successor: bool,
    /// Whether the checkpoint is published with the output.
    pub keeps_checkpoint: bool,
    /// Peak resident memory, in MiB.
    pub peak_memory: u32,
    pub shortage: Option<MemoryShortage>,
    /// Whether the warm process says that a retry would fail too.
    pub forbids_retry: bool,
    /// Whether the warm process says that the failure has done it no harm.
    pub keeps_process: bool,
    pub receipt: Option<Box<Receipt>>,
    /// Whether the command has ended in a way that can spoil the work of other MPS clients on its GPU.
    pub has_upset_mps: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal(i32),
    CannotStart(String),
    Failed(Failure),
    /// The end of [`Step::Rendezvous`].
    Ready(Rendezvous),
    /// The attempt was told to stop before its command had started.
    Withdrawn,
    KeeperLost,
    /// Its processes were saved, and then ended.
    Saved,
    /// The pool lacked room for what the command wrote, or may have.
    DiskFull,
    Repeat(Repeat),
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        Self { status, log_tail: String::new(), details: ExitDetails::default(), usage: None }
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => Failure::Exit(*code).fmt(f),
            Self::Signal(signal) => Failure::Signal(*signal).fmt(f),
            Self::CannotStart(cause) => cause.fmt(f),
            Self::Failed(failure) => failure.fmt(f),
            Self::Repeat(Repeat::Unrestored(cause) | Repeat::SaveBroke(cause)) => cause.fmt(f),
            _ => "it was killed".fmt(f),
        }
    }
}
