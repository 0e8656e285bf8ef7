//! Sorting a batch's tasks into classes, each of tasks with equal options.
//!
//! A task's class follows from its group, its row and its own state, so none is ever stored.

use super::groups::{Group, Groups};
use super::inputs::Inputs;
use super::line::{Line, Rank};
use super::task::Task;
use crate::machine::format::BatchRecord;
use scavenge_common::protocol::view::Counts;
use scavenge_common::seats::{Learned, Needs};
use scavenge_common::spec::Cells;
use scavenge_common::spec::{Checkpoint, Options};
use scavenge_common::time::Timestamp;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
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
    /// The classes that have a ready task, by all that they need but memory.
    shapes: BTreeMap<Needs, Shape>,
}

/// Classes that would fit the same seats, if those had the memory.
#[derive(Default)]
pub struct Shape {
    pub heads: BTreeSet<Head>,
    /// The memory that each of them wants, with its position.
    memories: BTreeSet<(u32, usize)>,
}

/// A class's priority, the rank and number of its first ready task, and its position. The lowest goes first.
pub type Head = (Reverse<i32>, Rank, u32, usize);

impl Shape {
    pub fn least_memory(&self) -> u32 {
        self.memories.first().map_or(0, |it| it.0)
    }
}

pub struct ClassState {
    pub class_key: ClassKey,
    pub options: Arc<Options>,
    /// Whether `options` are just those of the batch's spec.
    pub is_plain: bool,
    pub counts: Counts,
    pub line: Line,
    head: Option<Head>,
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
        // An image is worth less than the user's word that processes are not to be saved.
        let would_lose = given.saving.checkpoint.is_none_or(|it| it.is_of_processes)
            && warning.map_or(!given.saving.saves_itself(), |it| !it.is_of_processes);
        let old_checkpoint = (would_lose && task.has_checkpoint()).then_some(warning);
        ClassKey { given: group.options, cells, learned: task.trouble().learned, old_checkpoint }
    }

    pub fn shapes(&self) -> &BTreeMap<Needs, Shape> {
        &self.shapes
    }

    /// Takes in that the class's line has changed.
    pub(super) fn reindex(&mut self, class_key: &ClassKey, submitted: Timestamp) {
        let Some(position) = self.position(class_key) else { return };
        let class = &mut self.all[position];
        let (needs, priority) =
            (class.options.resources.needs, Reverse(class.options.resources.priority));
        let head = class
            .line
            .ready(submitted)
            .next()
            .map(|(rank, number)| (priority, rank, number, position));
        let old = std::mem::replace(&mut class.head, head);
        if old != head {
            let (shape, memory) = (
                self.shapes.entry(needs.without_memory()).or_default(),
                (needs.wanted_memory(), position),
            );
            old.inspect(|it| _ = shape.heads.remove(it));
            shape.heads.extend(head);
            _ = if head.is_some() {
                shape.memories.insert(memory)
            } else {
                shape.memories.remove(&memory)
            };
        }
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
                head: None,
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
