//! One task's record.

use super::gang::Gang;
use super::health::Site;
use scavenge_common::ids::WorkerId;
use scavenge_common::protocol::view::TaskState;
use scavenge_common::protocol::worker::Folders;
use scavenge_common::seats::Seat;
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;
use std::time::Duration;

/// The default is a fresh task, which has no record in the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub state: State,
    /// The number of the latest attempt.
    pub attempts: u32,
    /// Attempts that were handed back before they started.
    #[serde(skip_serializing_if = "is_default")]
    pub unstarted: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub evictions: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub rounds_done: u32,
    /// A success of an earlier attempt than this is too late: it was cancelled or beaten, or its
    /// folders were handed on.
    #[serde(skip_serializing_if = "is_default")]
    pub accept_from: u32,
    /// The latest attempt has not been reported, so its processes may live.
    #[serde(skip_serializing_if = "is_default")]
    pub unreported: bool,
    /// The latest attempt was taken back as a spare, though it may have started.
    #[serde(skip_serializing_if = "is_default")]
    pub was_spare: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub folders: Option<Folders>,
    /// Its folders hold something to resume from, or may.
    #[serde(skip_serializing_if = "is_default")]
    pub has_saved: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_output: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub output_kib: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub has_result: bool,
    /// Its history says what it did with its GPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub is_gauged: bool,
    /// Its parent has started over, so it does too if it is added again.
    #[serde(skip_serializing_if = "is_default")]
    pub is_stale: bool,
    /// How long the accepted attempt ran.
    #[serde(skip_serializing_if = "is_default")]
    pub took: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Waiting(Turn),
    Running(Box<Lease>),
    /// Accepted; its output is being moved into place.
    Publishing,
    Done,
    Failed,
    Cancelled,
}

/// A waiting task's place in line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Turn {
    /// Ahead of fresh tasks.
    First,
    Fresh,
    /// Behind all that was waiting at this time.
    Back(Timestamp),
    /// First, once this time has come.
    After(Timestamp),
}

/// Who runs the latest attempt. When it expires is never stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub worker: WorkerId,
    pub seat: Seat,
    pub since: Timestamp,
    /// All of its members, the one above included.
    #[serde(default)]
    pub gang: Option<Box<Gang>>,
    /// It was sent ahead with no seat, and is not known to have started.
    #[serde(default)]
    pub is_spare: bool,
}

/// A worker, and a seat there.
pub type Berth = (WorkerId, Seat);

impl Lease {
    pub fn alone((worker, seat): Berth, since: Timestamp) -> Self {
        Self { worker, seat, since, gang: None, is_spare: false }
    }

    /// The worker of each rank, and its seat unless it has ended.
    pub fn holders(&self) -> impl Iterator<Item = (u32, WorkerId, Option<Seat>)> {
        let alone = self
            .gang
            .is_none()
            .then_some((self.worker, Some(self.seat).filter(|_| !self.is_spare)));
        let members = self.gang.iter().flat_map(|gang| gang.holders());
        (0..)
            .zip(alone.into_iter().chain(members))
            .map(|(rank, (worker, seat))| (rank, worker, seat))
    }
}

/// What has gone wrong since the task was last asked for. Most tasks have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    /// Failures that count against `--retries`.
    pub spent: u32,
    pub error: Option<String>,
    pub failed_at: Vec<Site>,
    /// Workers in a row that vanished under it without explanation.
    pub losses: u32,
    /// A time limit cut it off, so it needs at least this long.
    pub needs_time: Option<Duration>,
    /// The checkpoint that it last came back with, and how often in a row that was unchanged.
    pub checkpoint: Option<u64>,
    pub unchanged: u32,
}

/// Each task is stored twice or more, and the names of its fields would be most of its record.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Default for State {
    fn default() -> Self {
        Self::Waiting(Turn::Fresh)
    }
}

impl Task {
    pub fn fresh() -> &'static Self {
        static FRESH: LazyLock<Task> = LazyLock::new(Task::default);
        &FRESH
    }

    pub fn shown_state(&self) -> TaskState {
        match self.state {
            State::Waiting(_) => TaskState::Waiting,
            State::Running(_) if self.is_spare() => TaskState::Waiting,
            State::Running(_) | State::Publishing => TaskState::Running,
            State::Done => TaskState::Done,
            State::Failed => TaskState::Failed,
            State::Cancelled => TaskState::Cancelled,
        }
    }

    pub fn lease(&self) -> Option<&Lease> {
        match &self.state {
            State::Running(lease) => Some(lease),
            _ => None,
        }
    }

    pub fn is_spare(&self) -> bool {
        self.lease().is_some_and(|lease| lease.is_spare)
    }

    pub fn is_running(&self, attempt: u32) -> bool {
        self.lease().is_some() && self.attempts == attempt
    }

    /// Whether `attempt` was given up for lost, and nothing has taken its place.
    pub fn can_readopt(&self, attempt: u32) -> bool {
        let waits = matches!(self.state, State::Waiting(_));
        waits && self.unreported && attempt == self.attempts && attempt >= self.accept_from
    }

    pub fn accepts(&self, attempt: u32) -> bool {
        let is_open = matches!(self.state, State::Waiting(_) | State::Running(_) | State::Failed);
        is_open && (self.accept_from..=self.attempts).contains(&attempt)
    }

    /// Makes every attempt so far too late.
    pub fn close_attempts(&mut self) {
        self.accept_from = self.attempts + 1;
    }

    pub fn begin_attempt(&mut self, lease: Lease, resumes: bool) {
        self.attempts += 1;
        self.folders = Some(match self.folders {
            Some(folders) if resumes && !self.unreported => folders,
            // Renaming would not stop a process that is inside the old ones.
            Some(folders) => Folders { current: self.attempts, ..folders },
            None => Folders::only(self.attempts),
        });
        if resumes {
            (self.accept_from, self.has_saved) = (self.attempts, true);
        }
        (self.unreported, self.was_spare) = (true, false);
        self.state = State::Running(Box::new(lease));
    }

    pub fn trouble(&self) -> &Trouble {
        static NONE: LazyLock<Trouble> = LazyLock::new(Trouble::default);
        self.trouble.as_deref().unwrap_or(&NONE)
    }

    pub fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }
}
