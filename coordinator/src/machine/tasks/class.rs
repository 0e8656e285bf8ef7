//! A class as placement sees it: those of a batch's tasks that have equal options.

use super::batch::Batch;
use super::classes::Classes;
use super::line::{Line, Rank};
use super::task::Task;
use scavenge_common::ids::BatchId;
use scavenge_common::protocol::view::Counts;
use scavenge_common::spec::{Cells, Options};
use std::sync::Arc;
use std::time::Duration;

/// Identifies a class. The id is valid until its batch's options next change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassId {
    pub batch: BatchId,
    position: usize,
}

#[derive(Clone, Copy)]
pub struct Class<'a> {
    pub id: ClassId,
    pub batch: &'a Batch,
    pub options: &'a Arc<Options>,
    /// Whether `options` are just those of the batch's spec.
    pub is_plain: bool,
    /// What its tasks' rows say of their options.
    pub cells: &'a Cells,
    pub counts: &'a Counts,
    pub line: &'a Line,
}

impl<'a> Class<'a> {
    /// How long one of the class's tasks takes, by `--estimate` or else by the batch's recent
    /// attempts.
    pub fn usual_time(self) -> Option<Duration> {
        self.options.resources.estimate.or_else(|| self.batch.pace.duration_within(80))
    }

    /// Whether each attempt has only folders of its own, and needs nothing but one seat.
    pub fn attempts_are_independent(self) -> bool {
        let (spec, options) = (self.batch.spec(), self.options);
        !options.saving.resumes()
            && !spec.works_in_place(options)
            && options.execution.gang.is_none()
            && spec.caps.max_running.is_none()
    }

    /// The time limit of a job script, which is promised all of that time.
    pub fn promised_time(self) -> Option<Duration> {
        self.options.resources.timeout.filter(|_| self.batch.spec().is_job_script())
    }

    /// The tasks that could start now, in order. The first fresh one stands for them all.
    pub fn ready(self) -> impl Iterator<Item = (Rank, u32, &'a Task)> {
        let ready = self.line.ready(self.batch.record.submitted);
        ready.filter_map(|(rank, number)| Some((rank, number, self.batch.task(number)?)))
    }
}

impl Batch {
    /// The classes that have unfinished tasks.
    pub fn classes(&self) -> impl Iterator<Item = Class<'_>> + Clone {
        let all = (0..self.classes.all().len()).filter_map(|position| self.class_at(position));
        all.filter(|class| class.counts.unfinished() > 0)
    }

    pub fn class(&self, id: ClassId) -> Option<Class<'_>> {
        self.class_at(id.position)
    }

    pub fn class_of(&self, number: u32) -> Option<Class<'_>> {
        let class_key = Classes::class_key(&self.groups, &self.inputs, number, self.task(number)?);
        self.class_at(self.classes.position(&class_key)?)
    }

    /// Whether any of the batch's tasks waits out the pause before a retry.
    pub fn has_delayed(&self) -> bool {
        self.classes().any(|class| class.line.has_delayed())
    }

    pub fn class_at(&self, position: usize) -> Option<Class<'_>> {
        let members = self.classes.all().get(position)?;
        Some(Class {
            id: ClassId { batch: self.id(), position },
            batch: self,
            options: &members.options,
            is_plain: members.is_plain,
            cells: &members.class_key.cells,
            counts: &members.counts,
            line: &members.line,
        })
    }
}
