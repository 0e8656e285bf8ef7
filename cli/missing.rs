//! Results that have gone from the pool, wholly or in part: purged, deleted or moved.

use crate::client::{Client, answer_of};
use crate::redoing;
use crate::render::{self, say};
use scavenge_common::ids::{Name, TaskId};
use scavenge_common::output::FolderSize;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{OutputPage, Query, Request, Selection, SetAside};
use scavenge_common::text::{counted, first_few};
use scavenge_common::time::seconds;
use scavenge_common::{files, fresh, tree};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

const MOST_NAMED: usize = 10;

/// How closely results are checked. Finding those that are gone takes one listing for each batch,
/// and finding those that are incomplete takes a look into each result.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Listing,
    /// Looks into as many results as this time allows, oldest first.
    Within(Duration),
    All,
}

pub const QUICK: Depth = Depth::Within(seconds(2));

#[derive(Default)]
pub struct Missing {
    batches: BTreeMap<Name, BTreeMap<u32, Loss>>,
    /// How many results there was no time to look into.
    unseen: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    Gone,
    Incomplete,
}

impl Loss {
    /// A line that names the batch's results with this kind of loss, if there are any.
    fn line(self, batch: &Name, losses: &BTreeMap<u32, Self>) -> Option<String> {
        let numbers = Vec::from_iter(losses.iter().filter(|it| *it.1 == self).map(|it| it.0));
        let names = first_few(&numbers, MOST_NAMED, |number| format!("{batch}/{number}"));
        let results = counted(numbers.len(), "result");
        let verb = if numbers.len() == 1 { "is" } else { "are" };
        let state = if self == Self::Gone { "gone from the pool" } else { "incomplete" };
        (!names.is_empty()).then(|| format!("{results} {verb} {state}: {}", names.join(", ")))
    }
}

impl Missing {
    pub async fn among(
        client: &mut Client,
        tasks: &Selection,
        depth: Depth,
    ) -> anyhow::Result<Self> {
        let (mut missing, mut after, started) = (Self::default(), None, Instant::now());
        let mut listed = (None, HashSet::new());
        loop {
            let query = Query::Outputs { tasks: tasks.clone(), after };
            let Some(OutputPage { id, batch, extents }) =
                answer_of!(Outputs, client.query(query).await?)
            else {
                return Ok(missing);
            };
            if listed.0 != Some(id) {
                listed = (Some(id), numbers_in(&client.pool.results(&batch)));
            }
            for (number, published) in extents {
                after = Some(TaskId { batch: id, number });
                let folder = || client.pool.result(&batch, number);
                let loss = match depth {
                    _ if !listed.1.contains(&number) => loss_in(&folder(), published),
                    Depth::Listing => None,
                    Depth::Within(time) if started.elapsed() > time => {
                        missing.unseen += 1;
                        None
                    }
                    _ => loss_in(&folder(), published),
                };
                if let Some(loss) = loss {
                    missing.batches.entry(batch.clone()).or_default().insert(number, loss);
                }
            }
        }
    }

    pub fn contains(&self, batch: &Name, number: u32) -> bool {
        self.batches.get(batch).is_some_and(|losses| losses.contains_key(&number))
    }

    pub fn without(mut self, other: &Self) -> Self {
        self.batches.retain(|batch, losses| {
            losses.retain(|number, _| !other.contains(batch, *number));
            !losses.is_empty()
        });
        self
    }

    /// One problem for each batch that has missing results.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.batches.iter().map(|(batch, losses)| {
            let lines = [Loss::Gone, Loss::Incomplete].map(|loss| loss.line(batch, losses));
            let cause = Vec::from_iter(lines.into_iter().flatten()).join("\n");
            let hint = format!(
                "unless you moved them, `scavenge retry --redo-missing {batch}`, or its \
                 `scavenge run` command with --redo-missing, computes them again"
            );
            Problem::pool(cause, hint).about(ProblemKind::MissingResults)
        })
    }

    /// A note of how many results there was no time to check, if any.
    pub fn unchecked_note(&self) -> Option<String> {
        let results = counted(self.unseen, "result");
        (self.unseen > 0).then(|| {
            format!(
                "there was no time to check {results} for missing files; --redo-missing checks all"
            )
        })
    }

    pub fn warn(&self) {
        self.problems().for_each(|problem| render::warn(&problem));
        self.unchecked_note().into_iter().for_each(|it| say(format!("note: {it}")));
    }

    /// Starts the tasks of the missing results afresh, and returns how many there are.
    pub async fn redo(self, client: &mut Client) -> anyhow::Result<u64> {
        let losses = || self.batches.values().flat_map(BTreeMap::values);
        let (count, results) =
            (losses().count(), losses().filter(|it| **it == Loss::Incomplete).count());
        let set_aside = SetAside { results: results as u64, checkpoints: 0 };
        let tasks = |(batch, losses): (Name, BTreeMap<u32, Loss>)| {
            Selection::Tasks(batch, losses.into_keys().map(|it| it..=it).collect())
        };
        if count > 0 {
            let tasks = Selection::Several(self.batches.into_iter().map(tasks).collect());
            client.request(Request::Retry { tasks, redo: true }).await?;
        }
        say(format!("requeued {} with missing results", counted(count, "task")));
        redoing::report(set_aside);
        Ok(count as u64)
    }
}

/// The task numbers in a batch's results folder. If that cannot be listed there are none, and each
/// result is then looked for by itself.
fn numbers_in(results: &Path) -> HashSet<u32> {
    fresh::ways_to(results.parent());
    fresh::names(results).unwrap_or_default().iter().filter_map(|it| it.parse().ok()).collect()
}

fn loss_in(folder: &Path, published: FolderSize) -> Option<Loss> {
    match files::if_present(tree::list(folder)).ok()? {
        Some(entries) if !entries.is_empty() => {
            FolderSize::of(&entries).falls_short_of(published).then_some(Loss::Incomplete)
        }
        _ => Some(Loss::Gone),
    }
}
