//! One batch in memory: its inputs, its tasks, and what is derived from them.

use super::lineage::Lineage;
use super::losses::Loss;
use super::task::{State, Task, Turn};
use super::waiting::{Line, Rank};
use scavenge_common::batch::{BatchSpec, Limits};
use scavenge_common::ids::{BatchId, Name, TaskId, WorkerId};
use scavenge_common::input::Input;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::Counts;
use scavenge_common::time::{Timestamp, seconds};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// With this many failed and none done, the command itself is probably wrong.
const FAILURES_THAT_PAUSE: u64 = 5;
const DURATIONS_KEPT: usize = 32;
const FINISHES_KEPT: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchRecord {
    pub id: BatchId,
    pub spec: Arc<BatchSpec>,
    pub revision: u32,
    pub submitted: Timestamp,
    /// Failures that the user has seen and asked to go on from.
    pub forgiven: u64,
    /// Tasks done by an earlier command, which say nothing of this one.
    pub done_before: u64,
    /// Every snapshot that its recipes have used.
    #[serde(default)]
    pub snapshots: Vec<String>,
    /// A task made it, so it runs where that task does.
    #[serde(default)]
    pub is_adopted: bool,
    /// The user has changed or redone its parent, whose next submission may then change it too.
    #[serde(default)]
    pub may_change: bool,
    /// Why tasks that one of its own asked for through the inbox were not added.
    #[serde(default)]
    pub refusal: Option<Problem>,
    /// Why its container starts nowhere.
    #[serde(default)]
    pub breakdown: Option<String>,
    /// A task that has lost work since the batch was last asked for, and one of the largest losses.
    #[serde(default)]
    pub loss: Option<(u32, Loss)>,
}

pub struct Batch {
    pub record: BatchRecord,
    pub inputs: Vec<Input>,
    /// `None` for one that nothing has happened to.
    tasks: Vec<Option<Box<Task>>>,
    pub counts: Counts,
    pub evictions: u64,
    /// Done tasks whose `result.json` could not be returned.
    pub unreturned: u64,
    pub output_kib: u64,
    pub(in crate::machine) line: Line,
    pub(super) lineage: Lineage,
    /// The workers that could not start its container.
    pub(super) unfit: Vec<WorkerId>,
    /// How many of those have come since its last success.
    pub(super) unfit_in_a_row: u32,
    durations: VecDeque<Duration>,
    /// The same, in order.
    sorted: Vec<Duration>,
    /// When its latest tasks were done.
    finishes: VecDeque<Timestamp>,
}

impl Batch {
    pub fn new(record: BatchRecord) -> Self {
        Self {
            record,
            inputs: Vec::new(),
            tasks: Vec::new(),
            counts: Counts::default(),
            evictions: 0,
            unreturned: 0,
            output_kib: 0,
            finishes: VecDeque::new(),
            line: Line::default(),
            lineage: Lineage::default(),
            unfit: Vec::new(),
            unfit_in_a_row: 0,
            durations: VecDeque::new(),
            sorted: Vec::new(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.record.spec.name
    }

    pub fn limits(&self) -> &Limits {
        &self.record.spec.limits
    }

    pub fn id_of(&self, number: u32) -> TaskId {
        TaskId { batch: self.record.id, number }
    }

    pub fn task(&self, number: u32) -> Option<&Task> {
        Some(self.tasks.get(number.checked_sub(1)? as usize)?.as_deref().unwrap_or(Task::fresh()))
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().map(|task| task.as_deref().unwrap_or(Task::fresh()))
    }

    pub fn last_number(&self) -> u32 {
        self.tasks.len() as u32
    }

    pub fn add(&mut self, inputs: Vec<Input>) {
        for input in inputs {
            self.inputs.push(input);
            self.tasks.push(None);
            self.line.join(self.last_number(), Turn::Fresh);
            self.counts.waiting += 1;
        }
    }

    pub fn change(&mut self, number: u32, edit: impl FnOnce(&mut Task)) -> Option<&Task> {
        let index = number.checked_sub(1)? as usize;
        let task = self.tasks.get_mut(index)?.get_or_insert_default();
        let unreturned = |task: &Task| task.state == State::Done && task.trouble().error.is_some();
        *self.counts.of(task.shown_state()) -= 1;
        self.output_kib -= u64::from(task.output_kib);
        self.evictions -= u64::from(task.evictions);
        self.unreturned -= u64::from(unreturned(task));
        if let State::Waiting(turn) = task.state {
            self.line.leave(number, turn);
        }
        edit(task);
        *self.counts.of(task.shown_state()) += 1;
        self.output_kib += u64::from(task.output_kib);
        self.evictions += u64::from(task.evictions);
        self.unreturned += u64::from(unreturned(task));
        if let State::Waiting(turn) = task.state {
            self.line.join(number, turn);
        }
        self.line.skip_to_fresh(&self.tasks);
        self.task(number)
    }

    /// The tasks that could start now, in order. The first fresh one stands for them all.
    pub fn ready(&self) -> impl Iterator<Item = (Rank, u32, &Task)> {
        let ready = self.line.ready(self.record.submitted);
        ready.filter_map(|(rank, number)| Some((rank, number, self.task(number)?)))
    }

    pub fn is_paused(&self) -> bool {
        let failed = self.counts.failed.saturating_sub(self.record.forgiven);
        match self.limits().max_failures {
            _ if self.record.breakdown.is_some() => true,
            Some(0) => false,
            Some(most) => failed >= u64::from(most),
            None => failed >= FAILURES_THAT_PAUSE && self.counts.done <= self.record.done_before,
        }
    }

    pub fn learn_duration(&mut self, took: Duration) {
        if self.durations.len() == DURATIONS_KEPT
            && let Some(Ok(at)) =
                self.durations.pop_front().map(|it| self.sorted.binary_search(&it))
        {
            self.sorted.remove(at);
        }
        self.sorted.insert(self.sorted.partition_point(|other| *other < took), took);
        self.durations.push_back(took);
    }

    pub fn note_finish(&mut self, now: Timestamp) {
        if self.finishes.len() == FINISHES_KEPT {
            self.finishes.pop_front();
        }
        self.finishes.push_back(now);
    }

    /// By its recent pace, which includes what evictions cost, or else by what a task usually takes.
    pub fn time_left(&self, now: Timestamp) -> Option<Duration> {
        let (running, waiting) = (self.counts.running as f64, self.counts.waiting as f64);
        let usual =
            self.duration_within(50).or(self.limits().estimate).filter(|_| running > 0.0)?;
        let rounds = if self.limits().until.is_none() { self.limits().rounds } else { None };
        let by_duration =
            usual.as_secs_f64() * f64::from(rounds.unwrap_or(1)) * (0.5 + waiting / running);
        // A night with no pilots says nothing of the pace now.
        let recent =
            self.finishes.iter().filter(|time| now.since(**time) < usual * 10 + seconds(60));
        let (count, first) = (recent.clone().count() as f64, recent.min());
        let by_pace =
            first.map(|first| now.since(*first).as_secs_f64() / count * (running / 2.0 + waiting));
        let left = by_pace.filter(|_| count >= 3.0 * running.max(2.0)).unwrap_or(by_duration);
        Duration::try_from_secs_f64(left.ceil()).ok()
    }

    pub fn forget_durations(&mut self) {
        self.durations.clear();
        self.sorted.clear();
    }

    /// The duration that `percent` of the recent attempts stayed within.
    pub fn duration_within(&self, percent: usize) -> Option<Duration> {
        self.sorted.get((self.sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
    }

    /// The time that a worker with this `lifetime` must have left for `task` to start on it.
    pub fn time_needed(&self, task: &Task, lifetime: Duration) -> Duration {
        if let Some(checkpoint) = self.limits().checkpoint {
            // Any less, and it would be warned before it had done anything.
            return checkpoint.lead(lifetime) * 3 / 2;
        }
        let estimate = self.limits().estimate.or_else(|| self.duration_within(80));
        estimate.max(task.trouble().needs_time).unwrap_or_default()
    }
}

/// The number of each of `inputs` in a batch that holds `known`. New ones follow in order.
pub fn number_inputs(known: &[Input], inputs: &[Input]) -> Vec<u32> {
    let mut numbers: HashMap<_, u32> = known.iter().map(Input::identity).zip(1..).collect();
    numbers.reserve(inputs.len().saturating_sub(known.len()));
    let mut last = known.len() as u32;
    let number = |input| {
        *numbers.entry(Input::identity(input)).or_insert_with(|| {
            last += 1;
            last
        })
    };
    inputs.iter().map(number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first release told rows apart by the case of their columns.
    #[test]
    fn known_inputs_keep_their_numbers_even_if_two_are_alike() {
        let row = |column, cell| Input::row([(column, cell)]).unwrap();
        let known = [row("n", "1"), row("N", "1"), row("n", "2")];
        let inputs = [row("n", "4"), row("n", "2"), row("n", "4"), row("n", "1"), row("n", "5")];
        assert_eq!(number_inputs(&known, &inputs), [4, 3, 4, 2, 5]);
    }
}
