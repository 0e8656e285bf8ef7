//! One batch in memory: its inputs, its tasks, and what is derived from them.

use super::change::{Change, Moved};
use super::inputs::Inputs;
use super::line::{Line, Rank};
use super::pace::Pace;
use super::task::{State, Task};
use crate::machine::format::{BatchRecord, Turn};
use scavenge_common::batch::Limits;
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::input::InputList;
use scavenge_common::protocol::view::Counts;
use std::collections::BTreeMap;

/// With this many failed and none done, the command itself is probably wrong.
const FAILURES_THAT_PAUSE: u64 = 5;

pub struct Batch {
    pub record: BatchRecord,
    pub inputs: Inputs,
    /// `None` for one that nothing has happened to. It ends with the last that is not.
    tasks: Vec<Option<Box<Task>>>,
    pub counts: Counts,
    pub totals: Totals,
    pub line: Line,
    pub pace: Pace,
}

/// Sums over a batch's tasks.
#[derive(Default)]
pub struct Totals {
    pub evictions: u64,
    /// Done tasks whose `result.json` could not be returned.
    pub unreturned: u64,
    pub output_kib: u64,
    /// Never lowered.
    pub largest_output_kib: u32,
    pub done_by_era: BTreeMap<u32, u64>,
    /// Done tasks that their redone parents have not added again.
    pub stale: u64,
}

impl Batch {
    pub(super) fn new(record: BatchRecord) -> Self {
        let (inputs, tasks, counts, totals, line, pace) = Default::default();
        Self { record, inputs, tasks, counts, totals, line, pace }
    }

    pub fn id(&self) -> BatchId {
        self.record.id
    }

    pub fn name(&self) -> &Name {
        &self.record.spec.name
    }

    pub fn limits(&self) -> &Limits {
        &self.record.spec.limits
    }

    pub fn id_of(&self, number: u32) -> TaskId {
        TaskId { batch: self.id(), number }
    }

    /// `BATCH/NUMBER`
    pub fn label(&self, number: u32) -> String {
        format!("{}/{number}", self.name())
    }

    pub fn task(&self, number: u32) -> Option<&Task> {
        let stored = self.tasks.get(number.checked_sub(1)? as usize).and_then(Option::as_deref);
        (number <= self.last_number()).then(|| stored.unwrap_or(Task::fresh()))
    }

    /// All but fresh ones.
    pub fn touched_tasks(&self) -> impl Iterator<Item = (u32, &Task)> {
        (1..).zip(&self.tasks).filter_map(|(number, task)| Some((number, task.as_deref()?)))
    }

    pub fn last_number(&self) -> u32 {
        self.inputs.all().len() as u32
    }

    /// The tasks that could start now, in order. The first fresh one stands for them all.
    pub fn ready(&self) -> impl Iterator<Item = (Rank, u32, &Task)> {
        let ready = self.line.ready(self.record.submitted);
        ready.filter_map(|(rank, number)| Some((rank, number, self.task(number)?)))
    }

    /// `None` unless it is ready.
    pub fn rank_of(&self, task: &Task) -> Option<Rank> {
        match task.state {
            State::Waiting(Turn::First) => Some(Rank::First),
            State::Waiting(Turn::Fresh) => Some(Rank::Since(self.record.submitted)),
            State::Waiting(Turn::Back(since)) => Some(Rank::Since(since)),
            _ => None,
        }
    }

    /// With all the tasks that its own have asked for.
    pub fn is_done(&self) -> bool {
        self.counts.done == self.counts.total() && self.record.refusal.is_none()
    }

    pub fn has_worked(&self) -> bool {
        self.counts.done > self.record.done_before
    }

    pub fn is_paused(&self) -> bool {
        let failed = self.counts.failed.saturating_sub(self.record.forgiven);
        match self.limits().max_failures {
            _ if self.record.breakdown.is_some() => true,
            Some(0) => false,
            Some(most) => failed >= u64::from(most),
            None => failed >= FAILURES_THAT_PAUSE && !self.has_worked(),
        }
    }

    pub(super) fn add(&mut self, inputs: InputList) {
        let first = self.last_number() + 1;
        self.counts.waiting += inputs.len() as u64;
        self.inputs.extend(inputs);
        self.line.add_fresh(first..=self.last_number());
    }

    /// `None` if the change means nothing to that task as it is.
    pub(super) fn apply(&mut self, number: u32, change: Change) -> Option<Moved> {
        if !self.task(number)?.admits(&change) {
            return None;
        }
        match &change {
            Change::Accept(report) => self.pace.learn_duration(report.took),
            Change::End(ending) => {
                ending.teaches().into_iter().for_each(|took| self.pace.learn_duration(took));
            }
            _ => {}
        }
        let era = self.record.eras.current;
        self.recounting(number, |task| task.apply(change, era))
    }

    pub(super) fn restore(&mut self, number: u32, stored: Task) {
        if let Some(outcome) = stored.outcome() {
            self.pace.learn_duration(outcome.took);
        }
        self.recounting(number, |task| *task = stored);
    }

    /// Keeps the counts and the line in step with whatever `edit` does.
    fn recounting<T>(&mut self, number: u32, edit: impl FnOnce(&mut Task) -> T) -> Option<T> {
        self.task(number)?;
        self.tasks.resize_with(self.tasks.len().max(number as usize), || None);
        let task = self.tasks[number as usize - 1].get_or_insert_default();
        *self.counts.of(task.shown_state()) -= 1;
        self.totals.count(task, |sum, own| *sum -= own);
        if let State::Waiting(turn) = task.state {
            self.line.leave(number, turn);
        }
        let result = edit(task);
        *self.counts.of(task.shown_state()) += 1;
        self.totals.count(task, |sum, own| *sum += own);
        if let State::Waiting(turn) = task.state {
            self.line.join(number, turn);
        }
        Some(result)
    }
}

impl Totals {
    fn count(&mut self, task: &Task, join: fn(&mut u64, u64)) {
        join(&mut self.evictions, task.tally.evictions.into());
        join(&mut self.output_kib, task.outcome().map_or(0, |it| it.output_kib.into()));
        self.largest_output_kib =
            self.largest_output_kib.max(task.outcome().map_or(0, |it| it.output_kib));
        if task.is_done() {
            join(&mut self.unreturned, task.trouble().error.is_some().into());
            join(&mut self.stale, task.is_stale.into());
            join(self.done_by_era.entry(task.era).or_default(), 1);
        }
    }
}
