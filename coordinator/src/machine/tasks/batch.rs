//! One batch in memory: its inputs, its tasks, and what is derived from them.

use super::change::{Change, TaskEffects};
use super::classes::{ClassKey, Classes};
use super::groups::{FIRST, Groups};
use super::inputs::Inputs;
use super::line::Rank;
use super::pace::Pace;
use super::peak_usage::PeakUsage;
use super::record::BatchChange;
use super::sources::Sources;
use super::task::{State, Task};
use crate::machine::format::{BatchRecord, Turn};
use crate::machine::numbers::Numbers;
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::input::InputList;
use scavenge_common::protocol::view::Counts;
use scavenge_common::receipt::digest;
use scavenge_common::spec::{BatchSpec, Options};
use scavenge_common::text::Text;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

/// With this many tasks failed and none done, the command itself is probably wrong.
const FAILURES_THAT_PAUSE: u64 = 5;

pub struct Batch {
    pub record: BatchRecord,
    pub inputs: Inputs,
    /// The tasks in order of number, with `None` for one that nothing has happened to. The list
    /// stops at the last task that something has happened to.
    tasks: Vec<Option<Box<Task>>>,
    pub counts: Counts,
    pub totals: Totals,
    pub groups: Groups,
    pub classes: Classes,
    /// The tasks whose task in the step before is not done. They stand in no line.
    held: Numbers,
    /// How many of the `held` tasks are waiting.
    held_back: u64,
    /// How often any of its tasks has changed.
    pub changes: u64,
    pub stranded: RefCell<Stranded>,
    pub pace: Pace,
    pub peak_usage: PeakUsage,
    pub sources: Sources,
}

/// What was last found of the tasks that are held back. It is no state, and only saves finding that
/// again for each page of an answer.
#[derive(Default)]
pub struct Stranded {
    /// The last task that was found able to go on without the user. The next search starts there.
    pub hopeful: u32,
    /// If there was none: the changes of each step up to this one, and what the tasks wait for.
    pub found: Option<(Vec<(BatchId, u64)>, Culprits)>,
}

/// Batches that held-back tasks wait for in vain, each with whether it lacks a step before for them.
pub type Culprits = BTreeSet<(BatchId, bool)>;

/// Sums over a batch's tasks.
#[derive(Default)]
pub struct Totals {
    pub evictions: u64,
    /// Done tasks whose `result.json` could not be returned.
    pub unreturned: u64,
    pub output_kib: u64,
    /// The size of the largest output so far, which is never lowered.
    pub largest_output_kib: u32,
    /// A sum over the results, which changes with any of them.
    pub version: u64,
    /// The results that have a receipt.
    pub receipts: u64,
    pub attempts: u64,
    /// Tasks that are abandoned or removed.
    pub abandoned: u64,
}

impl Batch {
    pub(super) fn new(mut record: BatchRecord) -> Self {
        let (inputs, tasks, counts, totals, held, held_back, pace, peak_usage) = Default::default();
        let (groups, classes) = (Groups::new(&record), Classes::default());
        record.last_group = record.last_group.max(record.old_groups.len() as u32);
        Self {
            record,
            inputs,
            tasks,
            counts,
            totals,
            groups,
            classes,
            held,
            held_back,
            pace,
            peak_usage,
            sources: Sources::default(),
            changes: 0,
            stranded: RefCell::default(),
        }
    }

    pub fn id(&self) -> BatchId {
        self.record.id
    }

    pub fn name(&self) -> &Name {
        &self.record.spec.name
    }

    /// What holds for the whole batch. For what a task runs with, see [`Self::spec_of`].
    pub fn spec(&self) -> &BatchSpec {
        &self.record.spec
    }

    /// The recipe, options and variables of the last command that listed the task.
    pub fn spec_of(&self, number: u32) -> &BatchSpec {
        &self.groups.of(number).spec
    }

    /// The recipe, options and variables of the batch's latest command.
    pub fn latest(&self) -> &BatchSpec {
        &self.groups.get(self.record.latest_group).spec
    }

    /// The options of the latest command. A task has those of its class, which may differ.
    pub fn options(&self) -> &Options {
        &self.latest().options
    }

    /// The batch's spec, with the recipe and the variables of `other`.
    pub fn spec_like(&self, other: &BatchSpec) -> BatchSpec {
        let BatchSpec { recipe, environment, process_settings, .. } = other.clone();
        BatchSpec { recipe, environment, process_settings, ..self.spec().clone() }
    }

    /// The batch's spec, with the recipe, the options and the variables of this task.
    pub fn whole_spec_of(&self, number: u32) -> BatchSpec {
        let own = self.spec_of(number);
        BatchSpec { options: own.options.clone(), ..self.spec_like(own) }
    }

    pub fn id_of(&self, number: u32) -> TaskId {
        TaskId { batch: self.id(), number }
    }

    /// The batch's name or, if that is a job's id, the job's name.
    pub fn shown_name(&self) -> &Name {
        self.spec().job_name().unwrap_or(self.name())
    }

    /// The batch in words, as in `batch fit` or `job 1234`.
    pub fn title(&self) -> String {
        format!(
            "{} {}",
            if self.spec().job_name().is_some() { "job" } else { "batch" },
            self.name()
        )
    }

    /// The task's name as users see it: `BATCH/NUMBER`, or for a job `ID` or `ID_INDEX`.
    pub fn label(&self, number: u32) -> String {
        match (self.spec().script().filter(|it| it.alias.is_some()), self.inputs.get(number)) {
            (Some(script), Some(index)) if script.is_array => {
                format!("{}_{}", self.name(), Text::from(index.value()))
            }
            (Some(_), _) => self.name().to_string(),
            (None, _) => format!("{}/{number}", self.name()),
        }
    }

    pub fn task(&self, number: u32) -> Option<&Task> {
        let stored = self.tasks.get(number.checked_sub(1)? as usize).and_then(Option::as_deref);
        (number <= self.last_number()).then(|| stored.unwrap_or(Task::fresh()))
    }

    /// The tasks that something has happened to, with their numbers.
    pub fn touched_tasks(&self) -> impl Iterator<Item = (u32, &Task)> {
        (1..).zip(&self.tasks).filter_map(|(number, task)| Some((number, task.as_deref()?)))
    }

    pub fn last_number(&self) -> u32 {
        self.inputs.all().len() as u32
    }

    pub fn is_held(&self, number: u32) -> bool {
        self.held.contains(number)
    }

    /// The tasks that wait for the step before.
    pub fn held_back(&self) -> impl Iterator<Item = u32> {
        self.held_back_from(0)
    }

    /// The same, from number `first` on and then round to it.
    pub fn held_back_from(&self, first: u32) -> impl Iterator<Item = u32> {
        let later = self.held.ranges().flat_map(move |it| first.max(*it.start())..=*it.end());
        let all = later.chain(self.held.iter().take_while(move |it| *it < first));
        all.filter(|number| self.task(*number).is_some_and(Task::is_waiting))
    }

    /// Whether the batch has waiting tasks, and they all wait for the step before.
    pub fn is_held_back(&self) -> bool {
        self.held_back > 0 && self.held_back == self.counts.waiting
    }

    /// How many more of the batch's tasks `--max-running` lets run now.
    pub fn remaining_starts(&self) -> u64 {
        self.spec()
            .caps
            .max_running
            .map_or(u64::MAX, |most| u64::from(most).saturating_sub(self.counts.running))
    }

    /// The task's rank in line, or `None` unless it is ready to start.
    pub fn rank_of(&self, task: &Task) -> Option<Rank> {
        match task.state {
            State::Waiting(Turn::First) => Some(Rank::First),
            State::Waiting(Turn::Fresh) => Some(Rank::Since(self.record.submitted, Duration::ZERO)),
            State::Waiting(Turn::Back(since)) => Some(Rank::Since(since, task.trouble().saved)),
            _ => None,
        }
    }

    /// The counts of the tasks that anybody has asked for, which abandoned ones are not.
    pub fn wanted(&self) -> Counts {
        Counts { cancelled: self.counts.cancelled - self.totals.abandoned, ..self.counts }
    }

    pub fn is_removed(&self, number: u32) -> bool {
        self.task(number).is_some_and(|it| it.is_removed)
    }

    /// The tasks that are abandoned or removed.
    pub fn abandoned(&self) -> Numbers {
        let looked_at = if self.totals.abandoned == 0 { 0 } else { usize::MAX };
        self.touched_tasks().take(looked_at).filter(|it| it.1.is_abandoned).map(|it| it.0).collect()
    }

    /// The inputs of the tasks that have not been removed.
    pub fn present_inputs(&self) -> InputList {
        self.inputs.all().clone().filtered((1..=self.last_number()).map(|it| !self.is_removed(it)))
    }

    /// Whether every task is done, and no submission that they made through the inbox was refused.
    pub fn is_done(&self) -> bool {
        self.counts.done == self.wanted().total() && self.record.refusal.is_none()
    }

    /// A number that changes with any of the batch's results, and that no other batch of its name has.
    pub fn version(&self) -> u64 {
        self.totals.version.wrapping_add(self.id().0.into())
    }

    pub fn has_worked(&self) -> bool {
        self.counts.done > self.record.done_before
    }

    /// Whether the batch is a job that is held because its chain has run away.
    pub fn has_run_away(&self) -> bool {
        self.record.chain.is_some_and(|chain| chain.is_stopped)
    }

    pub fn is_paused(&self) -> bool {
        let failed = self.counts.failed.saturating_sub(self.record.forgiven);
        match self.spec().caps.max_failures {
            _ if self.record.container_failure.is_some()
                || self.record.overwritten.is_some()
                || self.has_run_away() =>
            {
                true
            }
            Some(0) => false,
            Some(most) => failed >= u64::from(most),
            None => failed >= FAILURES_THAT_PAUSE && !self.has_worked(),
        }
    }

    pub(super) fn add(&mut self, inputs: InputList) {
        let first = self.last_number() + 1;
        self.counts.waiting += inputs.len() as u64;
        self.changes += 1;
        self.inputs.extend(inputs);
        self.enrol(first..=self.last_number());
    }

    /// Changes the record, and keeps the classes in step with it.
    pub(super) fn change_record(&mut self, change: BatchChange) {
        let before = self.record.learned_memory.clone();
        self.record.apply(change, self.counts);
        if before != self.record.learned_memory {
            self.classify();
        }
    }

    fn classify(&mut self) {
        (self.classes, self.held_back) = (Classes::default(), 0);
        self.enrol(1..=self.last_number());
    }

    /// Lets these tasks, which may be yet to come, run as `spec` says. Returns the groups that have
    /// changed.
    pub(super) fn regroup(&mut self, numbers: &Numbers, spec: BatchSpec) -> BTreeSet<u32> {
        let has_new_recipe = spec.recipe != self.latest().recipe;
        let has_new_home = spec.options.home != self.options().home;
        self.record
            .snapshots
            .extend(spec.recipe.snapshot.clone().filter(|it| !self.record.snapshots.contains(it)));
        let to = self.groups.find_or_add(spec, self.record.last_group + 1);
        (self.record.last_group, self.record.latest_group) = (self.record.last_group.max(to), to);
        let mut changed = BTreeSet::new();
        for (from, moving) in self.groups.split(numbers).into_iter().filter(|(from, _)| *from != to)
        {
            let has_other_class = self.groups.get(from).options != self.groups.get(to).options;
            let last = if has_other_class { self.last_number() } else { 0 };
            let resorted = || moving.iter().take_while(|number| *number <= last);
            resorted().for_each(|number| self.sort(number, false));
            self.groups.transfer(&moving, from, to);
            resorted().for_each(|number| self.sort(number, true));
            changed.extend([from, to]);
        }
        if has_new_recipe {
            self.pace.forget_durations();
            (self.peak_usage, self.record.done_before) = (Default::default(), self.counts.done);
        }
        if (has_new_recipe || has_new_home) && !self.record.learned_memory.is_empty() {
            self.record.learned_memory.clear();
            self.classify();
        }
        changed.remove(&FIRST);
        changed
    }

    /// Puts tasks that are in no class into theirs.
    fn enrol(&mut self, numbers: RangeInclusive<u32>) {
        let last_touched = (self.tasks.len() as u32).max(self.held.last().unwrap_or(0));
        for (id, mut apart) in self.groups.split(&Numbers::from_iter([numbers])) {
            let group = self.groups.get(id);
            // Millions of tasks that nothing sets apart go in as ranges.
            if group.spec.options.resources.columns.is_empty() && apart.last() > Some(last_touched)
            {
                let fresh = apart.split_off(last_touched + 1);
                let members = self.classes.members(&self.record, &self.groups, ClassKey::of(group));
                members.counts.waiting += fresh.len();
                fresh.ranges().for_each(|range| members.line.add_fresh(range));
                self.classes.reindex(&ClassKey::of(group), self.record.submitted);
            }
            apart.iter().for_each(|number| self.sort(number, true));
        }
    }

    /// Puts a task into its class and its place in line, or takes it out.
    fn sort(&mut self, number: u32, joins: bool) {
        let Some(task) = self.task(number) else { return };
        let class_key = Classes::class_key(&self.groups, &self.inputs, number, task);
        let turn = if let State::Waiting(turn) = task.state { Some(turn) } else { None };
        let (state, saved, is_held) =
            (task.shown_state(), task.trouble().saved, self.is_held(number));
        self.changes += 1;
        let members = self.classes.members(&self.record, &self.groups, class_key);
        let count = |sum: &mut u64| if joins { *sum += 1 } else { *sum -= 1 };
        count(members.counts.of(state));
        match turn {
            Some(_) if is_held => count(&mut self.held_back),
            Some(turn) if joins => members.line.join(number, turn, saved),
            Some(turn) => members.line.leave(number, turn, saved),
            None => {}
        }
        self.classes.reindex(&class_key, self.record.submitted);
    }

    pub(super) fn hold(&mut self, number: u32, is_held: bool) {
        if is_held != self.is_held(number) {
            self.sort(number, false);
            _ = if is_held { self.held.insert(number) } else { self.held.remove(number) };
            self.sort(number, true);
        }
    }

    /// Changes a task. Returns `None` if the change means nothing in its present state.
    pub(super) fn apply(&mut self, number: u32, change: Change) -> Option<TaskEffects> {
        if !self.task(number)?.admits(&change) {
            return None;
        }
        match &change {
            Change::Accept(report) => {
                self.pace.learn_duration(report.took);
                self.peak_usage.learn(report);
            }
            Change::End(ending) => {
                ending
                    .duration_sample()
                    .into_iter()
                    .for_each(|took| self.pace.learn_duration(took));
            }
            _ => {}
        }
        self.recounting(number, |task| task.apply(change))
    }

    pub(super) fn restore(&mut self, number: u32, mut stored: Task) {
        // Pools before format 5 do not store how a task was to be warned.
        if stored.has_checkpoint() && stored.warning.is_none() {
            stored.warning = self.spec_of(number).options.saving.checkpoint.map(Box::new);
        }
        if let Some(outcome) = stored.outcome() {
            self.pace.learn_duration(outcome.took);
        }
        self.recounting(number, |task| *task = stored);
    }

    /// Keeps the counts and the classes in step with whatever `edit` does.
    fn recounting<T>(&mut self, number: u32, edit: impl FnOnce(&mut Task) -> T) -> Option<T> {
        self.task(number)?;
        self.sort(number, false);
        self.tasks.resize_with(self.tasks.len().max(number as usize), || None);
        let task = self.tasks[number as usize - 1].get_or_insert_default();
        *self.counts.of(task.shown_state()) -= 1;
        self.totals.count(number, task, |sum, own| *sum = sum.wrapping_sub(own));
        let before = task.provenance.clone();
        let result = edit(task);
        *self.counts.of(task.shown_state()) += 1;
        self.totals.count(number, task, |sum, own| *sum = sum.wrapping_add(own));
        self.sources.replace(number, before.as_deref(), task.provenance.as_deref());
        self.sort(number, true);
        Some(result)
    }
}

impl Totals {
    fn count(&mut self, number: u32, task: &Task, join: fn(&mut u64, u64)) {
        join(&mut self.attempts, task.attempts.latest().into());
        join(&mut self.abandoned, task.is_abandoned.into());
        join(&mut self.evictions, task.attempt_counts.evictions.into());
        join(&mut self.output_kib, task.outcome().map_or(0, |it| it.output_kib.into()));
        self.largest_output_kib =
            self.largest_output_kib.max(task.outcome().map_or(0, |it| it.output_kib));
        if task.is_done() {
            join(&mut self.unreturned, task.trouble().error.is_some().into());
            join(&mut self.receipts, task.provenance.is_some().into());
            join(
                &mut self.version,
                digest(&[number, task.accepted].map(u32::to_le_bytes).concat()),
            );
        }
    }
}
