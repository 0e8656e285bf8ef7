use scavenge_common::problem::{Problem, ProblemKind};

/// What keeps work from starting, in words.
#[derive(Clone)]
pub struct Obstacle {
    pub problem: Problem,
    pub severity: Severity,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The obstacle is in the normal course of things, and calls for no warning.
    Routine,
    Passing,
    /// Only the user can remove the obstacle.
    Final,
}

impl Severity {
    pub fn of(self, problem: Problem) -> Obstacle {
        Obstacle { problem, severity: self }
    }

    /// An obstacle of this severity whose problem is the pool's.
    pub fn because(self, cause: impl Into<String>, hint: impl Into<String>) -> Obstacle {
        self.of(Problem::pool(cause, hint))
    }
}

impl Obstacle {
    pub fn about(self, kind: ProblemKind) -> Self {
        Self { problem: self.problem.about(kind), ..self }
    }

    pub fn is_final(&self) -> bool {
        self.severity == Severity::Final
    }
}
