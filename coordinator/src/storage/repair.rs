//! Rebuilding a damaged store from the ledger and from the pool's files.
//!
//! Nothing is taken from the damaged store, whose older records could pass a task as done that has
//! since been started over.

use super::check;
use super::claim::Claim;
use super::epochs::EpochFile;
use super::ledger::Content;
use super::owner::Owner;
use super::store::Store;
use crate::keeping;
use crate::machine::format::{
    BatchRecord, Chore, Files, Record, StoredState, StoredTask, Trouble, Write,
};
use range_set_blaze::{RangeMapBlaze, RangeSetBlaze};
use scavenge_common::files;
use scavenge_common::ids::{BatchId, Name, TaskId};
use scavenge_common::output::{FolderSize, kibibytes, read_result};
use scavenge_common::pool::Pool;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::worker::{DEFAULT_LEASE, Folders};
use scavenge_common::spec::Options;
use scavenge_common::{fresh, tree};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fs, io};

const TASKS_PER_COMMIT: usize = 1000;

#[derive(Default)]
pub struct Repair {
    pub batches: Vec<RepairedBatch>,
    /// The folder to which the damaged files have been moved.
    pub kept_in: PathBuf,
    /// Whether the ledger was whole. If not, the latest submissions may be missing, or all of them.
    pub had_whole_ledger: bool,
    /// Where the results have been moved to, if their inputs are not known for certain.
    pub unclaimed: Vec<PathBuf>,
}

pub struct RepairedBatch {
    pub name: Name,
    pub tasks: u32,
    pub done: u32,
    /// How many of the unfinished tasks go on from their checkpoints.
    pub resuming: u32,
}

/// Rebuilds the pool's store if it is damaged. `None` if the store is whole.
pub fn repair(pool: &Pool) -> anyhow::Result<Option<Repair>> {
    let is_damaged = || match check::in_child(pool) {
        Err(problem) if problem.kind == ProblemKind::Damaged => Ok(true),
        outcome => outcome.map(|()| false),
    };
    if !is_damaged()? {
        return Ok(None);
    }
    let Some(owner) = Owner::acquire(pool, DEFAULT_LEASE)? else {
        let cause = "the store is damaged, but its coordinator still runs";
        return Err(Problem::pool(cause, "`scavenge stop` ends it; then repair again").into());
    };
    // Another repair may have come first.
    let is_still_damaged = is_damaged();
    if !matches!(is_still_damaged, Ok(true)) {
        owner.restore_claim()?;
        is_still_damaged?;
        return Ok(None);
    }
    let repair = rebuild(&owner);
    owner.release()?;
    Ok(Some(repair.map_err(|error| scavenge_common::pool::unwritable(pool.root(), &error))?))
}

fn rebuild(owner: &Owner) -> io::Result<Repair> {
    let (pool, epoch) = (owner.pool(), owner.epoch());
    let ledger = EpochFile::Ledger.newest(pool)?;
    let content = ledger.as_deref().map(Content::of).transpose()?.unwrap_or_default();
    let commit =
        check::acknowledged(pool, Claim::read(pool)?.as_ref())?.max(content.last_commit) + 1;
    let draft = EpochFile::Draft.of(pool, epoch);
    let store = Store::open(&draft)?;
    let write = |records: Vec<Record>| {
        let mut tally = store.tally()?;
        tally.commits = commit;
        let writes = records.into_iter().map(|record| Write::Put(record.into())).collect();
        store.commit(writes, tally, || owner.hold())?;
        owner.hold()
    };
    let mut repair = Repair { had_whole_ledger: content.is_whole, ..Repair::default() };
    let mut records: Vec<Record> = content.records.into_values().collect();
    if !content.is_whole {
        // Chores and sweeps may have been carried out long ago, and would delete newer results.
        records.retain(|record| !matches!(record, Record::Chore(..) | Record::Sweep(_)));
        // A batch may have been given other inputs since, so all results are set aside.
        for batch in fresh::names(&pool.all_results())? {
            repair.unclaimed.push(pool.set_aside(&pool.all_results().join(batch))?);
        }
    }
    let traces = PoolScan::of(pool, &records, content.is_whole)?;
    records.retain(|record| !matches!(record, Record::LastBatch(_)));
    write([records.clone(), vec![Record::LastBatch(traces.last_batch)]].concat())?;
    for record in &records {
        let Record::Batch(batch) = record else { continue };
        repair.batches.push(traces.rebuild_tasks(batch, &write)?);
    }
    drop(store);
    let damaged_ledger = if content.is_whole { None } else { ledger };
    repair.kept_in = keep_damaged(pool, epoch, damaged_ledger)?;
    files::sync(&draft.join("conf")).and_then(|()| files::sync(&draft))?;
    pool.raise_format()?;
    fs::rename(draft, EpochFile::Store.of(pool, epoch))?;
    files::sync(&pool.private())?;
    owner.confirm_ownership(commit).map(|()| repair)
}

fn keep_damaged(pool: &Pool, epoch: u64, ledger: Option<PathBuf>) -> io::Result<PathBuf> {
    let kept = pool.private().join(format!("damaged.{epoch}"));
    files::make_private_folder(&kept)?;
    let place = |path: &Path| kept.join(path.file_name().unwrap_or_default());
    while let Some(store) = EpochFile::Store.newest(pool)? {
        fs::rename(&store, place(&store))?;
    }
    if let Some(ledger) = ledger {
        fs::copy(&ledger, place(&ledger))?;
    }
    Ok(kept)
}

/// How a task goes from one attempt to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Way {
    resumes: bool,
    has_rounds: bool,
}

impl Way {
    fn of(Options { saving, .. }: &Options) -> Self {
        Self {
            resumes: saving.resumes(),
            has_rounds: saving.rounds.is_some() || saving.until.is_some(),
        }
    }
}

/// What the pool's files say of its tasks.
struct PoolScan<'a> {
    pool: &'a Pool,
    counts: BTreeMap<BatchId, u32>,
    /// The tasks whose results a stored chore is still to take away, by batch.
    doomed: BTreeMap<Name, RangeSetBlaze<u32>>,
    /// The generations of each task's folders in `work/`.
    folders: BTreeMap<TaskId, Folders>,
    /// The ways of the tasks that are in groups.
    ways: BTreeMap<BatchId, RangeMapBlaze<u32, Way>>,
    last_batch: BatchId,
    may_resume: bool,
}

impl<'a> PoolScan<'a> {
    fn of(pool: &'a Pool, records: &[Record], may_resume: bool) -> io::Result<Self> {
        let (counts, doomed, folders, ways, last_batch) = Default::default();
        let mut traces = Self { pool, counts, doomed, folders, ways, last_batch, may_resume };
        for record in records {
            match record {
                Record::LastBatch(id) => traces.last_batch = *id,
                Record::Batch(batch) => batch
                    .old_groups
                    .iter()
                    .for_each(|it| traces.note_group(batch.id, &it.options, &it.numbers)),
                Record::Group(batch, group) => {
                    traces.note_group(*batch, &group.spec.options, &group.numbers)
                }
                Record::Inputs(first, inputs) => {
                    *traces.counts.entry(first.batch).or_default() += inputs.len() as u32;
                }
                Record::Chore(_, Chore::SetAside { batch, numbers, .. }) => {
                    traces.doomed.entry(batch.clone()).or_default().extend(numbers.iter().cloned());
                }
                Record::Chore(_, Chore::Remove { batch, files: Files::All | Files::Made, .. }) => {
                    traces.doomed.entry(batch.clone()).or_default().ranges_insert(1..=u32::MAX);
                }
                _ => {}
            }
        }
        for name in fresh::names(&pool.work())? {
            let [batch, number, generation, ..] = leading_numbers(&name)[..] else { continue };
            let task = TaskId { batch: BatchId(batch), number };
            let folders = traces.folders.entry(task).or_insert(Folders::only(generation));
            folders.oldest = folders.oldest.min(generation);
            folders.current = folders.current.max(generation);
            // A batch that the ledger has lost must not hand its folders to a new one.
            traces.last_batch = traces.last_batch.max(task.batch);
        }
        Ok(traces)
    }

    fn note_group(&mut self, batch: BatchId, options: &Options, numbers: &[RangeInclusive<u32>]) {
        let known = self.ways.entry(batch).or_default();
        numbers.iter().for_each(|range| _ = known.ranges_insert(range.clone(), Way::of(options)));
    }

    /// The round that a task's folders are ready for, if they say.
    fn round_of(&self, id: TaskId, folders: Folders) -> Option<u32> {
        let read = |it| fs::read_to_string(self.pool.round_note(id, it)).ok()?.parse().ok();
        folders.generations().rev().find_map(read)
    }

    fn count(&self, id: BatchId) -> u32 {
        self.counts.get(&id).copied().unwrap_or(0)
    }

    fn is_to_be_deleted(&self, batch: &Name, number: u32) -> bool {
        self.doomed.get(batch).is_some_and(|numbers| numbers.contains(number))
    }

    fn rebuild_tasks(
        &self,
        batch: &BatchRecord,
        write: &impl Fn(Vec<Record>) -> io::Result<()>,
    ) -> io::Result<RepairedBatch> {
        let (name, tasks) = (batch.spec.name.clone(), self.count(batch.id));
        let results = fresh::names(&self.pool.results(&name))?;
        let published: RangeSetBlaze<u32> =
            results.iter().filter_map(|it| task_number(it)).collect();
        // The number of an attempt that has left a log is never used again.
        let mut attempts = BTreeMap::new();
        for log in fresh::names(&self.pool.logs(&name))? {
            let [number, attempt, ..] = leading_numbers(&log)[..] else { continue };
            attempts.insert(number, attempt.max(attempts.get(&number).copied().unwrap_or(0)));
        }

        let (mut done, mut resuming, mut records) = (0, 0, Vec::new());
        for number in 1..=tasks {
            let id = TaskId { batch: batch.id, number };
            let folders = self.folders.get(&id).copied();
            let latest = attempts.get(&number).copied().max(folders.map(|it| it.current));
            let way = self.ways.get(&batch.id).and_then(|it| it.get(number).copied());
            let (way, round) = (
                way.unwrap_or(Way::of(&batch.spec.options)),
                folders.and_then(|it| self.round_of(id, it)),
            );
            let mut task = StoredTask { era: batch.eras.current, folders, ..StoredTask::default() };
            let is_published = published.contains(number) && !self.is_to_be_deleted(&name, number);
            if is_published
                && let Some(result) = describe(&self.pool.result(&name, number), &mut task)
            {
                records.extend(result.map(|json| Record::Result(id, json)));
                done += 1;
            } else if latest.is_none() {
                continue;
            } else if (way.has_rounds && round.is_none())
                || !self.may_resume
                || self.is_to_be_deleted(&name, number)
            {
                // The task starts over, as what it has saved may be of any round.
                for generation in task.folders.take().into_iter().flat_map(Folders::generations) {
                    keeping::keep_folders(self.pool, id, &name, generation, false)?;
                }
            } else if let Some(folders) = folders
                && way.resumes
            {
                let is_used =
                    |it| fresh::names(&self.pool.checkpoint(id, it)).is_ok_and(|it| !it.is_empty());
                task.has_saved = folders.generations().any(is_used);
                task.rounds_done = round.unwrap_or(1).saturating_sub(1);
                resuming += u32::from(task.has_saved);
            }
            // Workers may still hold any attempt so far, and none of those counts.
            task.attempts = latest.unwrap_or(1);
            (task.accept_from, task.unreported) = (task.attempts.saturating_add(1), true);
            records.push(Record::Task(id, task));
            if records.len() >= TASKS_PER_COMMIT {
                write(std::mem::take(&mut records))?;
            }
        }
        write(records).map(|()| RepairedBatch { name, tasks, done, resuming })
    }
}

/// Makes `task` done, and returns its `result.json`, unless `folder` holds nothing.
fn describe(folder: &Path, task: &mut StoredTask) -> Option<Option<String>> {
    let entries = tree::list(folder).ok().filter(|entries| !entries.is_empty())?;
    let (extent, result) = (FolderSize::of(&entries), read_result(folder).transpose());
    *task = StoredTask {
        state: StoredState::Done,
        exit_code: Some(0),
        has_output: true,
        output_kib: kibibytes(extent.bytes),
        extent,
        has_result: matches!(result, Ok(Some(_))),
        trouble: result
            .clone()
            .err()
            .map(|it| Trouble { error: Some(it), ..Trouble::default() }.into()),
        era: task.era,
        ..StoredTask::default()
    };
    Some(result.ok().flatten())
}

fn leading_numbers(name: &str) -> Vec<u32> {
    name.split('.').map_while(|word| word.parse().ok()).collect()
}

fn task_number(name: &str) -> Option<u32> {
    name.parse().ok().filter(|number: &u32| number.to_string() == name)
}
