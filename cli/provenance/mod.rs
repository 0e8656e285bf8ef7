//! What a task runs, and what its result was made from, for people who have no pool to ask.

mod words;

pub use words::words;

use crate::client::{Client, answer_of};
use crate::git::Repository;
use scavenge_common::ids::TaskId;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::client::{Query, Selection, TaskSpec};
use scavenge_common::protocol::view::{TaskState, TaskView};
use scavenge_common::receipt::{Form, Item, Read, Role, SetId};
use scavenge_common::spec::BatchSpec;
use scavenge_common::template::Values;
use scavenge_common::text::{Text, quoted};
use scavenge_common::time::Timestamp;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Serialize)]
pub struct Provenance {
    /// It has `{out}` and its kin as placeholders, so that it cannot overwrite the result.
    pub command: Text,
    pub working_folder: Text,
    pub setup: Option<Text>,
    pub container: Option<Text>,
    pub snapshot: Option<String>,
    pub receipt: Option<Receipt>,
}

#[derive(Default, Serialize)]
pub struct Receipt {
    pub node: Option<String>,
    pub gpu: Option<String>,
    pub started: Option<String>,
    pub ended: Option<String>,
    pub git_commit: Option<String>,
    /// The files that it read otherwise than the commit has them.
    pub uncommitted: Vec<Text>,
    pub read: Vec<ReadFile>,
    /// The names of the variables that it was given or has used. Their values may be secrets.
    pub variables: Vec<String>,
    /// What it wrote outside its output folder.
    pub wrote: Vec<Text>,
    /// What has changed since, and was accepted with `--keep-done`. `read` has the later versions.
    pub accepted_changes: Vec<String>,
    /// Why `read` may lack files, if it may.
    pub incomplete: Option<String>,
}

#[derive(Serialize)]
pub struct ReadFile {
    pub path: Text,
    pub role: &'static str,
    pub bytes: Option<u64>,
    pub modified: String,
    /// The first 16 digits of the file's SHA-256.
    pub sha256_start: Option<String>,
}

/// The receipts of some done tasks.
#[derive(Default)]
pub struct Receipts {
    tasks: BTreeMap<TaskId, Stored>,
    sets: HashMap<SetId, Vec<Item>>,
    repositories: HashMap<PathBuf, Option<Repository>>,
}

struct Stored {
    spec: Arc<BatchSpec>,
    sets: Vec<SetId>,
    own: Vec<Item>,
}

impl Receipts {
    pub async fn of(client: &mut Client, tasks: &Selection) -> anyhow::Result<Self> {
        let mut all = Self::default();
        loop {
            let after = all.tasks.last_key_value().map(|it| *it.0);
            let page = answer_of!(
                Receipts,
                client.query(Query::Receipts { tasks: tasks.clone(), all: true, after }).await?
            );
            for batch in page {
                all.sets.extend(batch.sets.iter().filter_map(|it| Some((it.id, it.items()?))));
                for task in batch.tasks {
                    let Some(spec) = batch.specs.get(&task.group).cloned() else { continue };
                    let stored =
                        Stored { spec, sets: task.sets, own: task.own.unwrap_or_default() };
                    all.tasks.insert(TaskId { batch: batch.id, number: task.number }, stored);
                }
            }
            if all.tasks.last_key_value().map(|it| *it.0) == after {
                return Ok(all);
            }
        }
    }

    pub fn items(&self, task: TaskId) -> impl Iterator<Item = &Item> {
        let all = self.tasks.get(&task).into_iter();
        all.flat_map(|it| {
            it.own.iter().chain(it.sets.iter().filter_map(|id| self.sets.get(id)).flatten())
        })
    }

    /// The provenance of a task that is done, and whose history is in the view.
    pub fn provenance(&mut self, pool: &Pool, task: &TaskView) -> Option<Provenance> {
        let spec = self.tasks.get(&task.id).filter(|_| task.state == TaskState::Done)?.spec.clone();
        let attempts = task.history.as_deref().unwrap_or_default();
        let built_on = Vec::from_iter(attempts.iter().filter(|it| {
            it.rank == 0 && task.built_on.as_ref().is_none_or(|all| all.contains(&it.number))
        }));
        let last = built_on.last();
        let started =
            if task.built_on.is_some() { built_on.first() } else { last }.map(|it| it.started);
        let mut receipt = Receipt {
            node: last.and_then(|it| it.node.clone()),
            gpu: task.usage.as_ref().map(|it| it.model.clone()),
            started: started.map(|it| date(Duration::from_millis(it.0))),
            ended: last.map(|it| date(Duration::from_millis(it.started.0) + it.took)),
            variables: spec.recipe.variables.iter().map(|(name, _)| name.lossy().into()).collect(),
            ..Receipt::default()
        };
        let mut reads = Vec::new();
        for item in self.items(task.id) {
            match item {
                Item::Read(read) | Item::Rewrote(read) => reads.push(read.clone()),
                Item::Variable(name, Some(_)) => receipt.variables.push(name.clone()),
                Item::Made(path, _) | Item::Wrote(path) => receipt.wrote.push(path.clone()),
                Item::Accepted(words) => receipt.accepted_changes.push(words.clone()),
                Item::Unwatched(why) => receipt.incomplete = Some(why.clone()),
                _ => {}
            }
        }
        if self.items(task.id).next().is_none() {
            receipt.incomplete = Some("it is from before receipts, or before a repair".into());
        }
        reads.sort_by(|one, other| (one.role, &one.path).cmp(&(other.role, &other.path)));
        receipt.variables.sort();
        receipt.variables.dedup();
        receipt.wrote.sort();
        receipt.wrote.dedup();
        receipt.read = reads.iter().map(|it| ReadFile::of(pool, it)).collect();
        self.add_commit(&mut receipt, &spec, started, &reads);
        Some(Provenance { receipt: Some(receipt), ..Provenance::of(&spec, task) })
    }

    fn add_commit(
        &mut self,
        receipt: &mut Receipt,
        spec: &BatchSpec,
        started: Option<Timestamp>,
        reads: &[Read],
    ) {
        let frozen = |root: &Path| {
            Some(Timestamp(
                root.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis()
                    as u64,
            ))
        };
        let time = spec.recipe.snapshot_root().map_or(started, frozen);
        let repository = self
            .repositories
            .entry(spec.recipe.original_folder())
            .or_insert_with_key(|it| Repository::around(it));
        let Some((repository, time)) = repository.as_mut().zip(time) else { return };
        let Some(commit) = repository.commit_at(time) else { return };
        let differs = |it: &&Read| {
            it.role == Role::Code
                && it.form == Form::File
                && it
                    .digest
                    .is_some_and(|seen| repository.has_otherwise(&commit, it.path.path(), seen))
        };
        receipt.uncommitted = reads.iter().filter(differs).map(|it| it.path.clone()).collect();
        receipt.git_commit = Some(commit);
    }
}

impl Provenance {
    pub async fn of_one(client: &mut Client, task: &TaskView) -> anyhow::Result<Self> {
        let mut receipts = Receipts::of(client, &crate::selection::only(task)).await?;
        if let Some(provenance) = receipts.provenance(&client.pool, task) {
            return Ok(provenance);
        }
        let TaskSpec { spec, .. } =
            *answer_of!(TaskSpec, client.query(Query::TaskSpec(task.id)).await?);
        Ok(Self::of(&spec, task))
    }

    fn of(spec: &BatchSpec, task: &TaskView) -> Self {
        let staged = Vec::from_iter(task.input.staged().map(|it| it.name.path().to_owned()));
        let values = Values {
            output: Path::new("{out}"),
            checkpoint: Path::new("{checkpoint}"),
            previous: spec.links.after_each.as_ref().map(|_| Path::new("{previous}")),
            staged: &staged,
            is_warm: spec.options.execution.warm,
            ..task.values()
        };
        let recipe = &spec.recipe;
        Self {
            command: command_with_variables(&values, spec),
            working_folder: recipe.original_folder().into(),
            setup: recipe.setup.clone(),
            container: recipe.container.as_ref().map(|it| it.image.clone()),
            snapshot: recipe.snapshot.clone(),
            receipt: None,
        }
    }
}

/// A task's command as a person would type it, after those variables of `--env` that have placeholders.
pub fn command_with_variables(values: &Values, BatchSpec { recipe, .. }: &BatchSpec) -> Text {
    let variables = values.variables(recipe);
    let filled =
        variables.iter().filter(|(name, it)| recipe.variables.get(&name.lossy()) != Some(it));
    let words =
        filled.map(|(name, value)| [name.bytes(), b"=", &quoted(value.bytes()), b" "].concat());
    Vec::from_iter(words.chain([values.shown(recipe).bytes().into()])).concat().into()
}

impl ReadFile {
    fn of(pool: &Pool, read: &Read) -> Self {
        let is_a_file = read.form == Form::File;
        Self {
            path: pool.all_results().join(read.path.path()).into(),
            role: match read.role {
                Role::Input => "input",
                Role::Result => "result",
                Role::Code => "code",
                Role::Data => "data",
            },
            bytes: is_a_file.then_some(read.stamp.0),
            modified: date(Duration::from_nanos(read.stamp.1.max(0).cast_unsigned())),
            sha256_start: read.digest.filter(|_| is_a_file).map(|it| format!("{it:016x}")),
        }
    }
}

fn date(since_1970: Duration) -> String {
    // The formatter panics past the year 9999.
    let time = UNIX_EPOCH + since_1970.min(Duration::from_secs(1 << 37));
    humantime::format_rfc3339_seconds(time).to_string()
}
