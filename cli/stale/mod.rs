//! Results that are not what their tasks would give now, as their receipts show.

mod change;
mod check;
pub mod choice;
mod words;

pub use change::Kind;

use crate::client::{Client, answer_of};
use change::{Change, Present};
use scavenge_common::ids::{Name, TaskId};
use scavenge_common::protocol::client::{Query, Request, Selection};
use scavenge_common::protocol::receipts::Amendment;
use scavenge_common::protocol::view::TaskView;
use scavenge_common::spec::BatchSpec;
use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::rc::Rc;

#[derive(Clone, Copy, Default)]
pub struct Check<'a> {
    /// What its batch is asked for now. Other tasks are held to the last command that listed them.
    pub asked: Option<&'a BatchSpec>,
    /// Whether the user accepts results of which only shared things have changed.
    pub accepts: bool,
    pub depth: Depth,
    /// Whether a current result that was not watched is worth a finding.
    pub tells_of_watching: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Depth {
    #[default]
    All,
    /// Only tasks that have an input file or a result folder, and no look into those folders.
    Quick,
}

#[derive(Default)]
pub struct Stale {
    batches: BTreeMap<Name, BTreeMap<u32, Finding>>,
    amendments: Vec<Amendment>,
}

pub struct Finding {
    /// The weightiest comes first.
    changes: Vec<Rc<Change>>,
    gpu_seconds: u32,
    is_a_job: bool,
    /// Why the receipt has only the files that were named, if that is so.
    pub unwatched: Option<String>,
}

impl Finding {
    fn kind(&self) -> Option<Kind> {
        self.changes.first().map(|it| it.kind)
    }

    /// Whether the task is computed again without anybody's choosing. A job never is.
    fn is_redone_unasked(&self) -> bool {
        !self.is_a_job && self.kind().is_some_and(|it| it != Kind::Shared)
    }

    fn needs_a_choice(&self) -> bool {
        !self.is_a_job && self.kind() == Some(Kind::Shared)
    }
}

impl Stale {
    pub async fn among(
        client: &mut Client,
        tasks: &Selection,
        how: Check<'_>,
    ) -> anyhow::Result<Self> {
        let (mut stale, mut after, mut present) = (Self::default(), None, None);
        let mut listed = (None, HashSet::new());
        loop {
            let query =
                Query::Receipts { tasks: tasks.clone(), all: how.depth == Depth::All, after };
            let page = answer_of!(Receipts, client.query(query).await?);
            let Some((batch, last)) = page.last().and_then(|it| Some((it.id, it.tasks.last()?)))
            else {
                return Ok(stale);
            };
            after = Some(TaskId { batch, number: last.number });
            let present = match &mut present {
                Some(present) => present,
                none => none.insert(Present::new(
                    client.pool.all_results(),
                    answer_of!(BatchFacts, client.query(Query::BatchFacts).await?),
                )),
            };
            for batch in page {
                if listed.0 != Some(batch.id) && batch.tasks.iter().any(|it| it.extent.is_some()) {
                    listed =
                        (Some(batch.id), check::listed_results(&client.pool.results(&batch.name)));
                }
                let name = batch.name.clone();
                let (findings, amendment) =
                    check::check(&client.pool, present, how, &listed.1, batch);
                stale.batches.entry(name).or_default().extend(findings);
                stale.amendments.extend((!amendment.tasks.is_empty()).then_some(amendment));
            }
        }
    }

    pub fn of(&self, task: &TaskView) -> Option<&Finding> {
        self.batches.get(&task.batch)?.get(&task.id.number)
    }

    /// Why the task's result is stale, if it is.
    pub fn reason(&self, task: &TaskView) -> Option<String> {
        self.of(task)?.reason()
    }

    pub fn is_missing(&self, task: &TaskView) -> bool {
        self.of(task).is_some_and(|it| it.kind() == Some(Kind::Missing))
    }

    pub fn is_empty(&self) -> bool {
        self.count(|it| it.kind().is_some()) == 0
    }

    fn count(&self, is_meant: impl Fn(&Finding) -> bool) -> usize {
        self.batches.values().flat_map(BTreeMap::values).filter(|it| is_meant(it)).count()
    }

    fn numbers(
        &self,
        batch: &Name,
        is_meant: impl Fn(&Finding) -> bool,
    ) -> Vec<RangeInclusive<u32>> {
        ranges(
            self.batches
                .get(batch)
                .into_iter()
                .flatten()
                .filter(|(_, it)| is_meant(it))
                .map(|it| *it.0),
        )
    }

    pub fn selection(&self, is_meant: impl Fn(&Finding) -> bool) -> Selection {
        let all = self.batches.keys().map(|batch| (batch, self.numbers(batch, &is_meant)));
        Selection::Several(
            all.filter(|it| !it.1.is_empty())
                .map(|(batch, it)| Selection::Tasks(batch.clone(), it))
                .collect(),
        )
    }

    /// Stores the receipts that were accepted, or whose files have only been touched. Returns how many.
    async fn amend(&mut self, client: &mut Client) -> anyhow::Result<u64> {
        let mut count = 0;
        for amendment in std::mem::take(&mut self.amendments) {
            count += client.change(Request::Amend(amendment)).await?;
        }
        Ok(count)
    }
}

/// Joins ascending numbers into ranges.
fn ranges(numbers: impl IntoIterator<Item = u32>) -> Vec<RangeInclusive<u32>> {
    let mut ranges = Vec::<RangeInclusive<u32>>::new();
    for number in numbers {
        match ranges.last_mut().filter(|last| last.end() + 1 == number) {
            Some(last) => *last = *last.start()..=number,
            None => ranges.push(number..=number),
        }
    }
    ranges
}
