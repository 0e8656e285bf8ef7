//! What the names and ids that users type stand for.

use super::all_batches::Tasks;
use super::batch::Batch;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::input::Input;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::harmless;
use std::collections::BTreeSet;

const MOST_LISTED: usize = 20;
const MOST_EXAMPLES: usize = 5;

/// A batch, or one element of a job's array.
#[derive(Clone, Copy)]
pub struct Meant<'a> {
    pub batch: &'a Batch,
    pub number: Option<u32>,
}

impl Tasks {
    /// All that a word stands for: the job or the element with that id, or else the batch and the
    /// jobs that have that name, oldest first.
    pub fn resolve(&self, word: &str) -> Result<Vec<Meant<'_>>, Problem> {
        if let Some(meant) = self.by_job_id(word) {
            return Ok(vec![meant]);
        }
        let own = word.parse().ok().and_then(|name| self.named(&name)).map(Batch::id);
        let ids = BTreeSet::from_iter(self.job_index().named(word).iter().copied().chain(own));
        let all = ids.into_iter().filter_map(|id| self.batch(id));
        let all = Vec::from_iter(all.map(|batch| Meant { batch, number: None }));
        if all.is_empty() { Err(self.unknown(word)) } else { Ok(all) }
    }

    /// The batch that has this name, or else the one job that has it.
    pub fn find(&self, name: &Name) -> Result<&Batch, Problem> {
        self.named(name).map_or_else(|| self.only_one(name.as_str()), Ok)
    }

    /// The one whole batch that a word stands for.
    pub fn only_one(&self, word: &str) -> Result<&Batch, Problem> {
        let all = self.resolve(word)?;
        let word = harmless(word);
        match all[..] {
            [Meant { batch, number: None }] => return Ok(batch),
            [Meant { batch, .. }] => {
                let hint = format!("name the whole array, which is {}", batch.name());
                return Err(Problem::usage(format!("{word} is one element of an array"), hint));
            }
            _ => {}
        }
        let scripts = all.iter().filter_map(|it| it.batch.spec().script());
        let ids = Vec::from_iter(scripts.map(|it| it.first_id.to_string()));
        let examples = ids[..ids.len().min(MOST_EXAMPLES)].join(" or ");
        let hint =
            format!("give a job's id, such as {examples}; `scavenge tasks {word}` lists them");
        Err(match ids.len() == all.len() {
            true => Problem::usage(format!("{} jobs are named {word}", ids.len()), hint),
            false => Problem::usage(
                format!("{word} is the name of a batch, and of a job too"),
                format!("write {word}/ for the batch, or {hint}"),
            ),
        })
    }

    fn by_job_id(&self, word: &str) -> Option<Meant<'_>> {
        let (id, index) = JobId::with_index(word)?;
        let (batch, offset) = self.job_index().nearest(id)?;
        let batch = self.batch(batch)?;
        let number = match (offset, index) {
            (0, None) => None,
            _ if !batch.spec().script()?.is_array => return None,
            (0, Some(index)) => {
                Some(batch.inputs.find(&Input::value_of(index.to_string().as_bytes()).ok()?)?)
            }
            (_, None) => Some(u32::try_from(offset).ok().filter(|it| *it <= batch.last_number())?),
            _ => return None,
        };
        Some(Meant { batch, number })
    }

    fn unknown(&self, word: &str) -> Problem {
        let names = BTreeSet::from_iter(self.batches().map(|it| it.shown_name().as_str()));
        let hint = match names.len() {
            0 => "the pool has no batches; add one with `scavenge submit`".to_owned(),
            1..=MOST_LISTED => format!("the pool has: {}", Vec::from_iter(names).join(", ")),
            _ => "`scavenge status` lists the batches".to_owned(),
        };
        let cause = match JobId::with_index(word) {
            Some((id, _)) if id.is_made_up() => format!("there is no job {word}"),
            _ => format!("there is no batch named {}", harmless(word)),
        };
        Problem::usage(cause, hint).about(ProblemKind::NoSuchTask)
    }
}
