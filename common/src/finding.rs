//! One thing that `doctor` has found, and what it means for the user.

use crate::problem::Problem;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// What was checked will work, but the user should know how.
    Note,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub fact: String,
    pub meaning: String,
}

impl Level {
    pub fn of(self, fact: impl Into<String>, meaning: impl Into<String>) -> Finding {
        Finding { level: self, fact: fact.into(), meaning: meaning.into() }
    }

    pub fn about(self, problem: Problem) -> Finding {
        self.of(problem.cause, problem.hint)
    }
}
