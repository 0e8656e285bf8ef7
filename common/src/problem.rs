//! An error that a user can act on.

use serde::{Deserialize, Serialize};

/// What went wrong, and the next step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub fault: Fault,
    pub cause: String,
    pub hint: String,
    #[serde(default)]
    pub kind: ProblemKind,
}

/// What a problem is about. Code and scripts test this, as the wording may change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    NoSuchTask,
    /// The batch has another command.
    OtherWork,
    Stopped,
    DiskFull,
    Paused,
    /// The work waits for another batch.
    Awaits,
    /// None of the present workers could run the work.
    NoWorker,
    NoCoordinator,
    /// Results cannot be moved or deleted.
    StuckFiles,
    Quarantine,
    Stall,
    LostWork,
    /// Done tasks would give other results now.
    Outdated,
    /// The store has lost something that was acknowledged.
    Damaged,
    /// The output folders of done tasks are gone or incomplete.
    MissingResults,
    /// A pilot will not hear GraceTime start.
    Unwarned,
    /// A coordinator has ended without handing the pool back.
    CoordinatorDied,
    /// Other options would run more tasks at once.
    Underused,
    /// Processes that were to be saved are not.
    Unsaved,
    #[default]
    #[serde(other)]
    Other,
}

/// Where the remedy lies, which decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Tasks failed.
    Tasks,
    /// The command line or an input file is wrong.
    Usage,
    /// The pool cannot be reached or cannot make progress.
    Pool,
}

impl Problem {
    pub fn usage(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            fault: Fault::Usage,
            cause: cause.into(),
            hint: hint.into(),
            kind: ProblemKind::Other,
        }
    }

    pub fn pool(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            fault: Fault::Pool,
            cause: cause.into(),
            hint: hint.into(),
            kind: ProblemKind::Other,
        }
    }

    pub fn tasks(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            fault: Fault::Tasks,
            cause: cause.into(),
            hint: hint.into(),
            kind: ProblemKind::Other,
        }
    }

    pub fn about(self, kind: ProblemKind) -> Self {
        Self { kind, ..self }
    }
}
