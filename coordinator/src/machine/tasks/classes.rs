//! Sorting a batch's tasks into classes, each of tasks with equal options.
//!
//! A task's class follows from its group, its row and its own state, so none is ever stored.

use super::groups::{Group, Groups};
use super::inputs::Inputs;
use super::line::Line;
use super::task::Task;
use crate::machine::format::BatchRecord;
use scavenge_common::protocol::view::Counts;
use scavenge_common::seats::Learned;
use scavenge_common::spec::Cells;
use scavenge_common::spec::{Checkpoint, Options};
use std::collections::BTreeMap;
use std::sync::Arc;

impl ClassKey {
    /// The key of the group's fresh tasks, if its options name no column.
    pub(super) fn of(group: &Group) -> Self {
        Self { given: group.options, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Classes {
    all: Vec<ClassState>,
    index: BTreeMap<ClassKey, usize>,
}

pub struct ClassState {
    pub class_key: ClassKey,
    pub options: Arc<Options>,
    /// Whether `options` are just those of the batch's spec.
    pub is_plain: bool,
    pub counts: Counts,
    pub line: Line,
}

/// All that sets a task's options apart from those of other tasks.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassKey {
    /// The position of its group's options.
    given: usize,
    pub cells: Cells,
    learned: Learned,
    /// Set if the task has saved under options that have since been dropped. It holds how those
    /// options said to warn the task.
    old_checkpoint: Option<Option<Checkpoint>>,
}

impl Classes {
    pub fn all(&self) -> &[ClassState] {
        &self.all
    }

    pub(super) fn class_key(
        groups: &Groups,
        inputs: &Inputs,
        number: u32,
        task: &Task,
    ) -> ClassKey {
        let group = groups.of(number);
        let given = &group.spec.options;
        let row = if given.resources.columns.is_empty() { None } else { inputs.get(number) };
        // A submission is refused unless every cell can be read.
        let cells = row.and_then(|row| given.resources.columns.read(row).ok()).unwrap_or_default();
        let warning = task.warning.as_deref().map(|it| Checkpoint { slice: None, ..*it });
        let would_lose =
            given.saving.checkpoint.is_none() && (warning.is_some() || !given.saving.resumes());
        let old_checkpoint = (would_lose && task.has_checkpoint()).then_some(warning);
        ClassKey { given: group.options, cells, learned: task.trouble().learned, old_checkpoint }
    }

    pub(super) fn position(&self, class_key: &ClassKey) -> Option<usize> {
        self.index.get(class_key).copied()
    }

    /// The class with this key, which is made if it is new.
    pub(super) fn members(
        &mut self,
        record: &BatchRecord,
        groups: &Groups,
        class_key: ClassKey,
    ) -> &mut ClassState {
        let position = *self.index.entry(class_key).or_insert_with(|| {
            let options = options_of(record, groups, class_key);
            let (is_plain, counts, line) =
                (options == record.spec.options, Counts::default(), Line::default());
            self.all.push(ClassState {
                class_key,
                options: options.into(),
                is_plain,
                counts,
                line,
            });
            self.all.len() - 1
        });
        &mut self.all[position]
    }
}

fn options_of(record: &BatchRecord, groups: &Groups, class_key: ClassKey) -> Options {
    let mut options = groups.options(class_key.given).clone();
    options.resources.fill(class_key.cells);
    let learned_memory =
        record.learned_memory.iter().filter(|it| it.stated == options.resources.needs.memory);
    options.resources.needs = options
        .resources
        .needs
        .knowing(learned_memory.map(|it| it.learned).fold(class_key.learned, Learned::and));
    if let Some(checkpoint) = class_key.old_checkpoint {
        (options.saving.checkpoint, options.saving.has_old_checkpoint) = (checkpoint, true);
    }
    options
}
