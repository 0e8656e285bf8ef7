//! One task, and what can be asked of it. Only [`Task::apply`] changes one.

use super::attempts::Attempts;
use crate::machine::format::Provenance;
use crate::machine::format::{
    EarlierResult, Gang, Member, Outcome, Racer, Restart, Trouble, Turn, WorkerSeat,
};
use scavenge_common::ids::{AttemptId, TaskId, WorkerId};
use scavenge_common::output::SuspectFile;
use scavenge_common::protocol::view::TaskState;
use scavenge_common::seats::Seat;
use scavenge_common::spec::Checkpoint;
use scavenge_common::time::Timestamp;
use std::sync::LazyLock;

/// The default is a fresh task, which has no record in the store.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub state: State,
    pub attempts: Attempts,
    pub attempt_counts: AttemptCounts,
    pub rounds_done: u32,
    /// The latest attempt was taken back as a spare, though it may have started.
    pub was_spare: bool,
    /// The task's folders hold something to resume from, or may do.
    pub has_saved: bool,
    pub exit_code: Option<i32>,
    /// The task's history says what it did with its GPUs.
    pub has_gpu_usage: bool,
    /// What the task was made from has been redone, so it starts over if a parent adds it again.
    pub is_stale: bool,
    pub trouble: Option<Box<Trouble>>,
    /// What the task's result was made from, if it has a receipt.
    pub provenance: Option<Box<Provenance>>,
    /// Peak resident memory of the latest attempt that was measured, in MiB.
    pub peak_memory: u32,

    /// The last attempt that was accepted, or zero if none is known. It outlasts a redo.
    pub accepted: u32,
    /// The last attempt that started from nothing. Those after it have gone on from its work.
    pub built_from: u32,
    /// The result that comes back if the task's redo is cancelled.
    pub earlier: Option<Box<EarlierResult>>,
    /// The task is cancelled because the attempt that added it counts no longer, or it was removed.
    pub is_abandoned: bool,
    pub is_removed: bool,
    /// How the latest attempt was to be warned.
    pub warning: Option<Box<Checkpoint>>,
    /// The job id that the task takes for its own until it is redone. Zero before its first start.
    pub job_id: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Waiting(Turn),
    /// The task was sent ahead with no seat, and is not known to have started.
    Spare {
        worker: WorkerId,
        since: Timestamp,
    },
    Running(Box<Run>),
    /// An attempt was accepted, and its output is being moved into place.
    Publishing(Outcome),
    Done(Outcome),
    Failed,
    Cancelled,
}

/// What holds seats for a task: its latest attempt, unless there is a race.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub since: Timestamp,
    pub kind: RunKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunKind {
    Alone(WorkerSeat),
    Gang(Gang),
    /// The attempts that are still in the race, oldest first. The list is never empty.
    Race(Vec<Racer>),
}

/// Counts of how a task's attempts have ended. They outlast a redo.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AttemptCounts {
    /// Attempts that were handed back before they started.
    pub unstarted: u32,
    pub evictions: u32,
    pub failures: u32,
    /// How often the task has given up its saves because its data had changed.
    pub restarts: u32,
}

/// One worker's part in an attempt that is under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub worker: WorkerId,
    pub attempt: u32,
    pub rank: u32,
    pub kind: HoldKind,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HoldKind {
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
        if let HoldKind::Seat(seat) = self.kind { Some(seat) } else { None }
    }
}

impl Task {
    pub fn fresh() -> &'static Self {
        static FRESH: LazyLock<Task> = LazyLock::new(Task::default);
        &FRESH
    }

    /// How many attempts have ended against the task's will.
    pub fn setbacks(&self) -> u32 {
        self.attempt_counts.evictions + self.attempt_counts.failures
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
        if let RunKind::Gang(gang) = &self.run()?.kind { Some(gang) } else { None }
    }

    /// The task's gang, if the member with this attempt and rank has yet to end.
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

    /// Why the task's result was set aside, if it can come back.
    pub fn set_aside_for(&self) -> Option<Restart> {
        self.earlier.as_ref().map(|it| it.cause)
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }

    /// Whether the task has yet to end.
    pub fn may_run(&self) -> bool {
        matches!(self.shown_state(), TaskState::Waiting | TaskState::Running)
    }

    pub fn is_spare(&self) -> bool {
        matches!(self.state, State::Spare { .. })
    }

    /// When the oldest attempt that workers still hold went to them.
    pub fn held_since(&self) -> Option<Timestamp> {
        match &self.state {
            State::Spare { since, .. } => Some(*since),
            State::Running(run) => Some(run.since),
            _ => None,
        }
    }

    /// Whether workers hold this attempt, in seats or as a spare.
    pub fn is_held(&self, attempt: u32) -> bool {
        match self.run().map(|run| &run.kind) {
            Some(RunKind::Race(racers)) => racers.iter().any(|racer| racer.attempt == attempt),
            _ => self.held_since().is_some() && attempt == self.attempts.latest(),
        }
    }

    pub fn hold_of(&self, id: AttemptId) -> Option<Hold> {
        self.holds().into_iter().find(|hold| hold.attempt_of(id.task) == id)
    }

    /// The holds that workers have on the task, in order of attempt and then of rank.
    pub fn holds(&self) -> Vec<Hold> {
        let Some(since) = self.held_since() else { return Vec::new() };
        let attempt = self.attempts.latest();
        if let State::Spare { worker, .. } = self.state {
            return vec![Hold { worker, attempt, rank: 0, kind: HoldKind::Spare, since }];
        }
        let Some(gang) = self.gang() else {
            let hold = |Racer { attempt, seat: WorkerSeat(worker, seat), since }| Hold {
                worker,
                attempt,
                rank: 0,
                kind: HoldKind::Seat(seat),
                since,
            };
            return self.racers().into_iter().map(hold).collect();
        };
        let hold = |(rank, member): (u32, &Member)| {
            let WorkerSeat(worker, seat) = member.seat;
            let kind = if member.end.is_some() { HoldKind::Ended } else { HoldKind::Seat(seat) };
            Hold { worker, attempt, rank, kind, since }
        };
        (0..).zip(&gang.members).map(hold).collect()
    }

    /// Whether the task has had a second copy since it last waited.
    pub fn is_in_a_race(&self) -> bool {
        self.run().is_some_and(|run| matches!(run.kind, RunKind::Race(_)))
    }

    /// The task's running attempts, or none for a gang. An attempt that runs alone is a race of
    /// one.
    pub fn racers(&self) -> Vec<Racer> {
        match self.run() {
            Some(&Run { since, kind: RunKind::Alone(seat) }) => {
                vec![Racer { attempt: self.attempts.latest(), seat, since }]
            }
            Some(Run { kind: RunKind::Race(racers), .. }) => racers.clone(),
            Some(Run { kind: RunKind::Gang(_), .. }) | None => Vec::new(),
        }
    }

    /// Whether `attempt` was given up for lost, and nothing has taken its place.
    pub fn can_readopt(&self, attempt: u32) -> bool {
        self.is_waiting() && self.attempts.may_live(attempt) && self.attempts.accepts(attempt)
    }

    pub fn accepts(&self, attempt: u32) -> bool {
        let is_open = self.outcome().is_none() && self.state != State::Cancelled;
        is_open && self.attempts.accepts(attempt)
    }

    pub fn trouble(&self) -> &Trouble {
        static NONE: LazyLock<Trouble> = LazyLock::new(Trouble::default);
        self.trouble.as_deref().unwrap_or(&NONE)
    }

    /// Forgets lost workers and wasted work. A task that makes progress between the deaths of its
    /// workers is not their cause.
    pub(super) fn forgive_losses(&mut self) {
        if let Some(trouble) = &mut self.trouble {
            (trouble.losses, trouble.unsaved_evictions, trouble.wasted) = Default::default();
        }
    }

    pub(super) fn note_suspect_files(&mut self, suspect_files: Vec<SuspectFile>) {
        if !suspect_files.is_empty() {
            SuspectFile::merge(&mut self.trouble_mut().suspect_files, suspect_files);
        }
    }

    pub(super) fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }
}
