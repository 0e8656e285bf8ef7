//! One task, and what can be asked of it. Only [`Task::apply`] changes one.

use super::attempts::Attempts;
use crate::machine::format::{Gang, Trouble, Turn, WorkerSeat};
use scavenge_common::batch::Checkpoint;
use scavenge_common::ids::{AttemptId, TaskId, WorkerId};
use scavenge_common::output::{Doubt, Extent};
use scavenge_common::protocol::view::TaskState;
use scavenge_common::seats::Seat;
use scavenge_common::time::Timestamp;
use std::sync::LazyLock;
use std::time::Duration;

/// The default is a fresh task, which has no record in the store.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub state: State,
    pub attempts: Attempts,
    pub tally: Tally,
    pub rounds_done: u32,
    /// The latest attempt was taken back as a spare, though it may have started.
    pub was_spare: bool,
    /// Its folders hold something to resume from, or may.
    pub has_saved: bool,
    pub exit_code: Option<i32>,
    /// Its history says what it did with its GPUs.
    pub is_gauged: bool,
    /// Its parent has started over, so it does too if it is added again.
    pub is_stale: bool,
    pub trouble: Option<Box<Trouble>>,
    /// That of its batch when its latest attempt started.
    pub era: u32,
    /// In MiB, of its latest attempt that was measured.
    pub peak_memory: u32,
    /// The longest that it ran before an eviction, where it may have left half of a file.
    pub cut_off_ms: u32,
    /// The digest of the `--makes` paths with which it was last done. It outlasts a redo.
    pub made: u32,
    /// How its latest attempt was to be warned.
    pub warning: Option<Box<Checkpoint>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Waiting(Turn),
    /// Sent ahead with no seat, and not known to have started.
    Spare {
        worker: WorkerId,
        since: Timestamp,
    },
    Running(Box<Run>),
    /// Accepted; its output is being moved into place.
    Publishing(Outcome),
    Done(Outcome),
    Failed,
    Cancelled,
}

/// The latest attempt, while it holds seats.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub since: Timestamp,
    pub crew: Crew,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Crew {
    Alone(WorkerSeat),
    Gang(Gang),
}

/// What the accepted attempt left.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    pub took: Duration,
    pub has_output: bool,
    pub output_kib: u32,
    pub has_result: bool,
    /// Empty if its worker did not say.
    pub extent: Extent,
}

/// How its attempts have ended. It outlasts a redo.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Those that were handed back before they started.
    pub unstarted: u32,
    pub evictions: u32,
    pub failures: u32,
}

/// One worker's part in the latest attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub worker: WorkerId,
    pub attempt: u32,
    pub rank: u32,
    pub grip: Grip,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grip {
    Spare,
    Seat(Seat),
    /// A member that has ended before the rest of its gang.
    Ended,
}

impl Default for State {
    fn default() -> Self {
        Self::Waiting(Turn::Fresh)
    }
}

impl Hold {
    pub fn attempt_of(&self, task: TaskId) -> AttemptId {
        AttemptId { task, number: self.attempt, rank: self.rank }
    }

    pub fn seat(&self) -> Option<Seat> {
        if let Grip::Seat(seat) = self.grip { Some(seat) } else { None }
    }
}

impl Task {
    pub fn fresh() -> &'static Self {
        static FRESH: LazyLock<Task> = LazyLock::new(Task::default);
        &FRESH
    }

    pub fn shown_state(&self) -> TaskState {
        match self.state {
            State::Waiting(_) | State::Spare { .. } => TaskState::Waiting,
            State::Running(_) | State::Publishing(_) => TaskState::Running,
            State::Done(_) => TaskState::Done,
            State::Failed => TaskState::Failed,
            State::Cancelled => TaskState::Cancelled,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let State::Running(run) = &self.state { Some(run) } else { None }
    }

    pub fn gang(&self) -> Option<&Gang> {
        if let Crew::Gang(gang) = &self.run()?.crew { Some(gang) } else { None }
    }

    /// Its gang, if this is a member that has yet to end.
    pub fn gang_awaiting(&self, attempt: u32, rank: u32) -> Option<&Gang> {
        let gang = self.gang()?;
        let member = gang.members.get(rank as usize)?;
        (attempt == self.attempts.latest() && member.end.is_none()).then_some(gang)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            State::Publishing(outcome) | State::Done(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done(_))
    }

    pub fn has_checkpoint(&self) -> bool {
        self.has_saved && self.attempts.folders().is_some()
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }

    /// Whether it has yet to end.
    pub fn may_run(&self) -> bool {
        matches!(self.shown_state(), TaskState::Waiting | TaskState::Running)
    }

    pub fn is_spare(&self) -> bool {
        matches!(self.state, State::Spare { .. })
    }

    /// When its latest attempt went to its workers, if they still hold it.
    pub fn held_since(&self) -> Option<Timestamp> {
        match &self.state {
            State::Spare { since, .. } => Some(*since),
            State::Running(run) => Some(run.since),
            _ => None,
        }
    }

    /// Whether workers hold this attempt, in seats or as a spare.
    pub fn is_held(&self, attempt: u32) -> bool {
        self.held_since().is_some() && attempt == self.attempts.latest()
    }

    /// By rank.
    pub fn holds(&self) -> Vec<Hold> {
        let hold =
            |rank, worker, grip| Hold { worker, attempt: self.attempts.latest(), rank, grip };
        if let State::Spare { worker, .. } = self.state {
            return vec![hold(0, worker, Grip::Spare)];
        }
        match self.run().map(|run| &run.crew) {
            None => Vec::new(),
            Some(Crew::Alone(WorkerSeat(worker, seat))) => {
                vec![hold(0, *worker, Grip::Seat(*seat))]
            }
            Some(Crew::Gang(gang)) => (0..)
                .zip(&gang.members)
                .map(|(rank, member)| {
                    let WorkerSeat(worker, seat) = member.seat;
                    let has_ended = member.end.is_some();
                    hold(rank, worker, if has_ended { Grip::Ended } else { Grip::Seat(seat) })
                })
                .collect(),
        }
    }

    /// Whether `attempt` was given up for lost, and nothing has taken its place.
    pub fn can_readopt(&self, attempt: u32) -> bool {
        let waits = matches!(self.state, State::Waiting(_));
        waits && self.attempts.may_live(attempt) && self.attempts.accepts(attempt)
    }

    pub fn accepts(&self, attempt: u32) -> bool {
        let is_open = self.outcome().is_none() && self.state != State::Cancelled;
        is_open && self.attempts.accepts(attempt)
    }

    pub fn trouble(&self) -> &Trouble {
        static NONE: LazyLock<Trouble> = LazyLock::new(Trouble::default);
        self.trouble.as_deref().unwrap_or(&NONE)
    }

    /// A task that gets on between the deaths of its workers is not their cause.
    pub(super) fn forgive_losses(&mut self) {
        if let Some(trouble) = &mut self.trouble {
            (trouble.losses, trouble.fruitless, trouble.wasted) = Default::default();
        }
    }

    pub(super) fn note_doubts(&mut self, doubts: Vec<Doubt>) {
        if !doubts.is_empty() {
            Doubt::merge(&mut self.trouble_mut().doubts, doubts);
        }
    }

    pub(super) fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }
}
