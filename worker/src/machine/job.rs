//! What the machine asks to have run, and how that can end.

use super::{Provision, WarmId};
use scavenge_common::batch::BatchSpec;
use scavenge_common::protocol::gang::Meeting;
use scavenge_common::protocol::worker::{Assignment, Usage};
use scavenge_common::verdict::Failure;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// `EX_TEMPFAIL`: the task asks for another round.
pub const CONTINUE: i32 = 75;

/// An assignment with its batch's spec.
#[derive(Debug)]
pub struct Job {
    pub assignment: Assignment,
    pub spec: Arc<BatchSpec>,
}

impl Job {
    /// Whether its output is the task's. Of a gang, only the first member's is.
    pub fn leads(&self) -> bool {
        self.assignment.attempt.rank == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A gang's member gets ready to meet the others.
    Muster,
    Command,
    /// The `--until` check, after the command has succeeded.
    Until,
}

/// One step of a job, with all that has been readied for it.
#[derive(Debug)]
pub struct Launch {
    pub job: Arc<Job>,
    pub step: Step,
    pub provisions: Vec<Arc<Provision>>,
    /// The warm process to ask, which is started if need be.
    pub warm: Option<WarmId>,
    pub meeting: Option<Meeting>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exit {
    pub status: Status,
    pub last_words: String,
    pub remains: Remains,
    pub usage: Option<Usage>,
}

/// What there is to collect of a command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Remains {
    /// The JSON that a warm process returned.
    pub result: Option<String>,
    /// It left them untouched, and its keeper has taken them back.
    pub has_no_folders: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal(i32),
    CannotStart(String),
    Failed(Failure),
    /// The end of [`Step::Muster`].
    Ready(Meeting),
    /// It was told to stop before its command had started.
    Withdrawn,
    KeeperLost,
    /// It failed, and the pool's disk was full at that moment.
    DiskFull,
}

impl Status {
    pub fn of_folders(error: std::io::Error) -> Self {
        match scavenge_common::files::means_full(&error) {
            true => Self::DiskFull,
            false => Self::CannotStart(format!("cannot make its folders: {error}")),
        }
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        Self { status, last_words: String::new(), remains: Remains::default(), usage: None }
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => Failure::Exit(*code).fmt(f),
            Self::Signal(signal) => Failure::Signal(*signal).fmt(f),
            Self::CannotStart(cause) => cause.fmt(f),
            Self::Failed(failure) => failure.fmt(f),
            _ => "it was killed".fmt(f),
        }
    }
}
