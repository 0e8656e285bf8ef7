//! An error that a user can act on.

use serde::{Deserialize, Serialize};

/// What went wrong, and the next step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub fault: Fault,
    pub cause: String,
    pub hint: String,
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
        Self { fault: Fault::Usage, cause: cause.into(), hint: hint.into() }
    }

    pub fn pool(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { fault: Fault::Pool, cause: cause.into(), hint: hint.into() }
    }

    pub fn tasks(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { fault: Fault::Tasks, cause: cause.into(), hint: hint.into() }
    }
}
