//! Keeping an attempt from taking what an earlier one left in place for finished work.
//!
//! A file that was still being written is moved aside before the next attempt starts. One that may
//! be a checkpoint stays. If the attempt then only looks at it, as a script does that skips what
//! exists, it is moved aside and the attempt is repeated.

use super::journal::{self, Left, List, State};
use super::named;
use super::plan::{Brief, Plan};

use scavenge_common::receipt::{digest, is_expendable};
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use scavenge_common::{files, fresh, tree};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The lists of unfinished files that the pool had when work was last asked for. A first attempt
/// needs no other look at the pool.
#[derive(Default)]
pub struct KnownLists(Option<(Timestamp, BTreeSet<String>)>);

pub struct InPlace {
    pub journal: PathBuf,
    /// The list of what unfinished attempts of this work have left, which outlasts their batch.
    unfinished: PathBuf,
    /// The list of what the task's last success has made.
    finished: PathBuf,
    had_a_list: bool,
    /// What earlier attempts have left, and this one has not opened.
    earlier: BTreeMap<PathBuf, Left>,
    looked_at: BTreeSet<PathBuf>,
}

impl KnownLists {
    fn has(&mut self, folder: &Path, name: &str, asked: Timestamp) -> bool {
        self.0.take_if(|(time, _)| *time != asked);
        let names = || (asked, BTreeSet::from_iter(fresh::names(folder).unwrap_or_default()));
        self.0.get_or_insert_with(names).1.contains(name)
    }
}

impl InPlace {
    /// Moves half-written files aside. `None` if the batch's files are left alone.
    pub fn prepare(brief: &Brief, plan: &Plan, known: &mut KnownLists) -> Option<Self> {
        let ((all, own), id) = (brief.notes.as_ref()?, plan.attempt);
        let name = format!("{}.{}", id.task.number, id.rank);
        let work =
            [&brief.likeness.to_le_bytes()[..], &id.rank.to_le_bytes(), &plan.input.identity()]
                .concat();
        let key = format!("{:016x}", digest(&work));
        let mut in_place = Self {
            journal: own.path().join(&name),
            unfinished: all.path().join(&key),
            finished: own.path().join("finished").join(name),
            had_a_list: false,
            earlier: BTreeMap::new(),
            looked_at: BTreeSet::new(),
        };
        if id.number > 1 || known.has(all.path(), &key, plan.asked) {
            in_place.take_over(brief, plan);
        }
        Some(in_place)
    }

    fn take_over(&mut self, brief: &Brief, plan: &Plan) {
        let task = plan.attempt.task;
        let of_a_success = List::read(&self.finished).into_iter().flat_map(|it| it.files);
        let state = if plan.goes_on { State::Finished } else { State::Outdated };
        let mut all = Vec::from_iter(of_a_success.map(|it| Left { state, ..it }));
        if let Some(List { task: writer, files }) = List::read(&self.unfinished) {
            self.had_a_list = true;
            // Another job's half-written file may be a log that its user has yet to read.
            let is_too_sure = |it: &Left| writer != task && it.state == State::Half;
            all.extend(files.into_iter().map(|it| {
                if is_too_sure(&it) { Left { state: State::Doubtful, ..it } } else { it }
            }));
        }
        all.extend(journal::recover(&self.journal));
        let is_declared =
            |it: &Left| plan.made.iter().any(|made| it.path.path().starts_with(made.path()));
        all.retain(|it| !is_declared(it));
        // What an old result has made of this input must not stand in for the input, as a cache would.
        let marks = Vec::from_iter(
            plan.input.values().filter(|_| !brief.runs_its_input).flat_map(named::marks),
        );
        let is_own = |it: &mut Left| {
            let is_a_log =
                is_expendable(it.path.path()) && !it.path.lossy().to_lowercase().contains("cache");
            it.state == State::Outdated
                && !is_a_log
                && named::bears_a_mark(it.path.path(), brief.folder.path(), &marks)
        };
        let own = Vec::from_iter(all.extract_if(.., is_own));
        self.move_aside(brief, plan, own);
        all.retain(|it| !is_expendable(it.path.path()));
        self.earlier = all.into_iter().map(|it| (it.path.path().to_owned(), it)).collect();
        let half =
            Vec::from_iter(self.earlier.values().filter(|it| it.state == State::Half).cloned());
        match plan.goes_on {
            // A task that resumes may go on with any of its files.
            true => half.iter().for_each(|it| {
                _ = self
                    .earlier
                    .entry(it.path.path().into())
                    .and_modify(|it| it.state = State::Doubtful)
            }),
            false => _ = self.move_aside(brief, plan, half),
        }
        // The journal must not be lost before what it says is safe in the list.
        self.had_a_list |= !self.earlier.is_empty();
        if !self.had_a_list
            || (List { task, files: self.earlier.values().cloned().collect() })
                .write(&self.unfinished)
        {
            let _ = fs::remove_file(&self.journal);
        }
    }

    pub fn doubted(&self) -> impl Iterator<Item = &Path> {
        self.earlier.iter().filter(|(_, it)| it.state != State::Finished).map(|(path, _)| &**path)
    }

    /// Whether an attempt that this one goes on from has made the file.
    pub fn has_made(&self, path: &Path) -> bool {
        self.earlier.get(path).is_some_and(|it| it.state != State::Outdated)
    }

    pub fn note_opened(&mut self, path: &Path) {
        self.earlier.get_mut(path).into_iter().for_each(|it| it.state = State::Finished);
    }

    pub fn note_looked_at(&mut self, path: PathBuf) {
        self.looked_at.insert(path);
    }

    /// Writes down what the attempt has `left`. If it has succeeded by skipping a doubted file, that
    /// is moved aside and returned. `listed` are the folders whose entries it went by.
    pub fn finish(
        mut self,
        brief: &Brief,
        plan: &Plan,
        left: Vec<Left>,
        has_succeeded: bool,
        is_listed: impl Fn(&Path) -> bool,
    ) -> Option<PathBuf> {
        let has_a_journal = !left.is_empty() || self.had_a_list;
        // An attempt that has made something else has gone on from there, and not skipped the rest.
        let has_made_more = || {
            left.iter().any(|it| !is_expendable(it.path.path()))
                || tree::is_used(plan.output.path())
        };
        if self.earlier.values().any(|it| it.state == State::Last) && has_made_more() {
            self.earlier
                .values_mut()
                .filter(|it| it.state == State::Last)
                .for_each(|it| it.state = State::Finished);
        }
        self.earlier.extend(left.into_iter().map(|it| (it.path.path().to_owned(), it)));
        let is_skipped = |it: &&Path| {
            has_succeeded && (self.looked_at.contains(*it) || it.parent().is_some_and(&is_listed))
        };
        let skipped =
            Vec::from_iter(self.doubted().filter(is_skipped).map(|it| self.earlier[it].clone()));
        let moved = self.move_aside(brief, plan, skipped);
        let list = List { task: plan.attempt.task, files: self.earlier.into_values().collect() };
        let is_done = has_succeeded && moved.is_none() && !plan.is_a_trial;
        if has_a_journal
            && list.write(if is_done { &self.finished } else { &self.unfinished })
            && is_done
            && self.had_a_list
        {
            let _ = fs::remove_file(&self.unfinished);
        }
        moved
    }

    /// Moves each file aside, unless it has changed or another task has it too.
    /// Returns the first that was moved.
    fn move_aside(&mut self, brief: &Brief, plan: &Plan, files: Vec<Left>) -> Option<PathBuf> {
        let folder = self.journal.parent().filter(|_| !files.is_empty())?;
        let others = fresh::names(folder).unwrap_or_default().into_iter().map(|it| folder.join(it));
        let shared = BTreeSet::from_iter(
            others.filter(|it| *it != self.journal).flat_map(|it| journal::read(&it).into_keys()),
        );
        let mut first = None;
        for file in files {
            self.earlier.remove(file.path.path());
            if !shared.contains(&file.path)
                && file.is_unchanged()
                && keep_left(brief, plan, &file).is_ok()
            {
                first.get_or_insert(file.path.path().to_owned());
            }
        }
        first
    }
}

fn keep_left(brief: &Brief, plan: &Plan, Left { path, state, .. }: &Left) -> io::Result<()> {
    // Of a file that was half written, only the latest is kept.
    let attempt = if *state == State::Half { 0 } else { plan.attempt.number };
    keep(
        path,
        &brief.kept.path().join(plan.attempt.task.number.to_string()),
        &brief.kept_as,
        attempt,
    )
}

/// Moves a file to its task's `folder` in `kept/`, where a program that lists its own folder does not
/// find it. On another file system, it gets a hidden name where it is, and a link in `kept/`.
pub fn keep(path: &Text, folder: &Path, kept_as: &str, attempt: u32) -> io::Result<()> {
    let place = folder.join(format!("{kept_as}.{attempt}.{:08x}", digest(path.bytes()) as u32));
    let name = path.path().file_name().unwrap_or_default();
    let place =
        Text::from([place.as_os_str().as_encoded_bytes(), b".", name.as_encoded_bytes()].concat());
    fresh::ways_to([folder]);
    if files::in_its_folder(place.path(), || fs::rename(path.path(), place.path())).is_ok() {
        return Ok(());
    }
    let ending = if attempt == 0 { ".unfinished".to_owned() } else { format!(".result.{attempt}") };
    let aside = path.path().with_file_name(
        Text::from([b".", name.as_encoded_bytes(), ending.as_bytes()].concat()).os(),
    );
    let aside = if attempt == 0 { aside } else { fresh::unused(&aside)? };
    fs::rename(path.path(), &aside).map(|()| _ = symlink(&aside, place.path()))
}
