//! The job that a task takes itself for, and the ids that stand for it.

use crate::slurm::pattern::JobFields;
use crate::slurm::variables::{JOB_ID, JOB_NAME, PROCESS_COUNT};
use scavenge_common::ids::JobId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnJob {
    pub id: JobId,
    /// The id of the job's array, and the job's index in it.
    pub element: Option<(JobId, u64)>,
    pub pilot: Option<JobId>,
    pub script: Option<ScriptJob>,
}

/// What the shims must also know of a job script's job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptJob {
    pub steps: Steps,
    /// The names of the variables that are from the job and its pilot, and not from the user.
    pub given: BTreeSet<String>,
    /// The job's fields, by the names that `scontrol show job` gives them.
    pub fields: Vec<(String, String)>,
}

/// Which of a task's steps go to Slurm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Steps {
    /// The task has its pilot to itself, so Slurm gives a step just what it would give in a job.
    All,
    /// As `All`, but for a plain step that is the job's only process. That must live to hear the
    /// job's `--signal` at a preemption, and Slurm would end it with SIGTERM first.
    AllButAPlainOne,
    /// The task shares its worker, or there is no Slurm.
    OfSeveralProcesses,
}

impl OwnJob {
    /// The job of a caller that has these variables. `script` is what its worker has told a job
    /// script. `None` outside a task, and in a real job that has inherited a task's variables.
    pub fn of(
        script: Option<Self>,
        pilot: Option<JobId>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let id = variable(JOB_ID[0]).and_then(|id| id.parse().ok()).map(JobId);
        let of_a_task = || Some(Self { id: id.or(pilot)?, element: None, pilot, script: None });
        let is_current = id.is_none_or(|id| id.is_made_up() || Some(id) == pilot);
        script.or_else(|| pilot.and_then(|_| of_a_task())).filter(|_| is_current)
    }

    /// The variables that make Slurm's own commands act on the pilot. `processes` is how many its
    /// steps have, which a task is not told.
    pub fn pilot_variables(&self, processes: Option<String>) -> Vec<(&'static str, String)> {
        let ids = self.pilot.iter().flat_map(|id| JOB_ID.map(|name| (name, id.to_string())));
        ids.chain(processes.map(|count| (PROCESS_COUNT, count))).collect()
    }

    pub fn is_own(&self, id: &str) -> bool {
        JobId::with_index(id).is_some_and(|named| match named {
            (id, None) => id == self.id || Some(id) == self.pilot,
            (array, Some(index)) => self.element == Some((array, index)),
        })
    }

    /// Rewrites what Slurm has said of the pilot, as if it were about this job.
    pub fn rewrite_answer(&self, answer: Option<&str>) -> String {
        let mut fields = vec![("JobId".to_owned(), self.id.to_string())];
        fields.extend(self.script.iter().flat_map(|script| script.fields.clone()));
        let Some(answer) = answer else {
            return fields.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        };
        let translate = |word: &str| {
            let (name, _) = word.split_once('=')?;
            let (_, value) = fields.iter().find(|(own, _)| own == name)?;
            Some(format!("{name}={value}{}", &word[word.trim_end().len()..]))
        };
        let words = answer.split_inclusive(char::is_whitespace);
        words.map(|word| translate(word).unwrap_or_else(|| word.to_owned())).collect()
    }

    /// Rewrites the row that `squeue` has printed for the pilot, as if it were that of job `id`.
    pub fn rewrite_row(&self, row: &str, id: &str, is_pending: bool) -> String {
        let pilot = self.pilot.unwrap_or(self.id).to_string();
        let is_between = |letter: char| !(letter.is_alphanumeric() || ":-.".contains(letter));
        let mut pieces = Vec::from_iter(row.split_inclusive(is_between).map(String::from));
        let states = [("R", "PD"), ("RUNNING", "PENDING")].into_iter().filter(|_| is_pending);
        for (old, new) in states.chain([(&*pilot, id)]) {
            if let Some(piece) = pieces.iter_mut().find(|it| it.trim_end_matches(is_between) == old)
            {
                piece.replace_range(..old.len(), new);
            }
        }
        pieces.concat()
    }

    pub(super) fn with_pilots_id(&self, arguments: &[OsString]) -> Vec<OsString> {
        replacing_ids(arguments, |id| self.is_own(id), self.pilot.unwrap_or(self.id))
    }

    /// What a step's patterns for files can say of the job. `name` is the step's own, if it has one.
    pub(super) fn fields(
        &self,
        name: Option<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> JobFields {
        JobFields {
            id: self.id,
            element: self.element,
            name: name.or_else(|| variable(JOB_NAME)).unwrap_or_default().into(),
            restarts: variable("SLURM_RESTART_COUNT").and_then(|it| it.parse().ok()).unwrap_or(0),
        }
    }
}

fn is_between_ids(letter: char) -> bool {
    !(letter.is_ascii_digit() || letter == '_')
}

/// All in `arguments` that may be a job's id.
pub(super) fn ids_in(arguments: &[OsString]) -> impl Iterator<Item = String> {
    let words = arguments.iter().filter_map(|word| word.to_str());
    words.flat_map(|word| word.split(is_between_ids)).filter(|it| !it.is_empty()).map(String::from)
}

/// Returns `arguments` with `new` in place of each id that `is_meant` accepts.
pub(super) fn replacing_ids(
    arguments: &[OsString],
    is_meant: impl Fn(&str) -> bool,
    new: JobId,
) -> Vec<OsString> {
    let piece = |piece: &str| match piece.trim_end_matches(is_between_ids) {
        id if is_meant(id) => format!("{new}{}", &piece[id.len()..]),
        _ => piece.to_owned(),
    };
    let word = |word: &str| String::from_iter(word.split_inclusive(is_between_ids).map(piece));
    arguments.iter().map(|it| it.to_str().map_or(it.clone(), |it| word(it).into())).collect()
}
