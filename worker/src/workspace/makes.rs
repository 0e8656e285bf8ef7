//! `--makes`: clearing the way for outputs that a program writes in place, and checking them.

use super::Paths;
use crate::machine::Work;
use scavenge_common::files::{self, if_present};
use scavenge_common::ids::AttemptId;
use scavenge_common::makes::Note;
use scavenge_common::pool::Pool;
use scavenge_common::pool::kept::Kept;
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use scavenge_common::verdict::Failure;
use scavenge_common::{fresh, tree};
use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Notes what is at the `--makes` paths before any attempt has written there. What an attempt has
/// made is moved aside, unless the task goes on from it.
pub fn clear(
    pool: &Pool,
    work @ Work { assignment, spec }: &Work,
    paths: &Paths,
    found_no_save: bool,
) -> io::Result<()> {
    let task = assignment.attempt.task;
    let has_saved = assignment.past.as_ref().is_some_and(|past| {
        past.resubmission.is_some() || (past.starts > 0 && spec.saves_in_place())
    });
    let goes_on = has_saved || (spec.options.saving.resumes() && !found_no_save);
    for (at, path) in paths.made.iter().enumerate() {
        fresh::ways_to([&**path]);
        if path.canonicalize().is_ok_and(|real| pool.root().starts_with(real)) {
            return Err(io::Error::other(format!("{} holds the pool", path.display())));
        }
        let (present, file) = (entries(path)?, pool.note_on(path));
        let known = match Note::read(&file)? {
            None => Note::read_old(&pool.found(task), task, path)?,
            known => known,
        };
        // What another task has finished is as good as the user's own.
        let known =
            known.filter(|it| it.task == task || !(it.is_finished || assignment.takes_over));
        let Note { is_finished, preexisting, .. } = known.unwrap_or_else(|| Note {
            task,
            is_finished: true,
            preexisting: older_than(assignment.own_since, &present),
        });
        let attempt = assignment.attempt.number;
        let ending =
            if is_finished { format!("result.{attempt}") } else { "unfinished".to_owned() };
        if !goes_on
            && let Some(aside) = set_aside(path, present, &preexisting, &ending, is_finished)?
        {
            list_as_kept(pool, work, at, &aside);
        }
        Note { task, is_finished: false, preexisting }.write(&file)?;
    }
    Ok(())
}

/// Those of `entries` that have not changed since that time, with the folders that hold them.
fn older_than(time: Option<Timestamp>, entries: &[PathBuf]) -> BTreeSet<Text> {
    let changed = |it: fs::Metadata| {
        Timestamp((it.ctime() * 1000 + it.ctime_nsec() / 1_000_000).unsigned_abs())
    };
    let is_old = |path: &&PathBuf| {
        time.is_none_or(|time| path.symlink_metadata().is_ok_and(|it| changed(it) < time))
    };
    let with_folders = entries
        .iter()
        .filter(is_old)
        .flat_map(|it| it.ancestors().take_while(|it| it.starts_with(&entries[0])));
    with_folders.map(Text::from).collect()
}

/// Lets `why` and `clean` find what was moved aside at the task's path in this `position`.
fn list_as_kept(pool: &Pool, Work { assignment, spec }: &Work, position: usize, aside: &Path) {
    let AttemptId { task, number, .. } = assignment.attempt;
    let link = pool
        .kept(&spec.name, task.number, Kept::Made, number)
        .with_extension(format!("{number}.{position}"));
    fresh::ways_to(link.parent());
    let _ = files::in_its_folder(&link, || symlink(aside, &link));
}

/// `path` and all that is below it, each folder before its content.
fn entries(path: &Path) -> io::Result<Vec<PathBuf>> {
    if if_present(fs::symlink_metadata(path))?.is_none() {
        return Ok(Vec::new());
    }
    let below = if path.is_dir() { tree::list(path)? } else { Vec::new() };
    Ok([path.to_owned()].into_iter().chain(below.into_iter().map(|(entry, _)| entry)).collect())
}

/// Moves what was not there `before` to `.NAME.ENDING` beside `path`, which no `*` matches, and
/// returns that place. Of what was not finished, only the latest is kept.
fn set_aside(
    path: &Path,
    present: Vec<PathBuf>,
    before: &BTreeSet<Text>,
    ending: &str,
    is_finished: bool,
) -> io::Result<Option<PathBuf>> {
    let mut left = present;
    left.retain(|entry| !before.contains(&Text::from(&**entry)));
    left.dedup_by(|inner, outer| inner.starts_with(outer));
    let Some(name) = path.file_name().filter(|_| !left.is_empty()) else { return Ok(None) };
    // A link to a folder may lead to another file system.
    let real = if left[0] == path { path.to_owned() } else { path.canonicalize()? };
    let aside = real.with_file_name(
        Text::from([b".", name.as_encoded_bytes(), b".", ending.as_bytes()].concat()).os(),
    );
    let aside =
        if is_finished { fresh::unused(&aside)? } else { tree::remove(&aside).map(|()| aside)? };
    for entry in left {
        let mut place = aside.clone();
        place.extend(entry.strip_prefix(path).map_err(io::Error::other)?);
        place.parent().into_iter().try_for_each(fs::create_dir_all)?;
        files::move_folder(&entry, &place)?;
    }
    tracing::info!(
        "moved what an earlier attempt left at {} to {}",
        path.display(),
        aside.display()
    );
    Ok(Some(aside))
}

/// Syncs the `--makes` paths of a successful attempt, and fails if one is missing.
pub fn secure(work: &Work, paths: &Paths) -> Result<(), Failure> {
    for path in &paths.made {
        // The path may be on another disk than the pool, so an error here does not mean that the
        // pool is full.
        let unsynced = |error| Failure::UnreadableOutput(format!("{}: {error}", path.display()));
        if !sync(path).map_err(unsynced)? {
            let shown = path.strip_prefix(work.spec.recipe.folder.path()).unwrap_or(path);
            return Err(Failure::MissingOutput(shown.display().to_string()));
        }
    }
    Ok(())
}

/// Notes that what is at the `--makes` paths is whole.
pub fn note_finished(pool: &Pool, work: &Work, paths: &Paths) -> io::Result<()> {
    for file in paths.made.iter().map(|path| pool.note_on(path)) {
        if let Some(note) = Note::read(&file)?.filter(|it| it.task == work.assignment.attempt.task)
        {
            Note { is_finished: true, ..note }.write(&file)?;
        }
    }
    Ok(())
}

/// Syncs `path` and all that is below it. False if it is not there.
fn sync(path: &Path) -> io::Result<bool> {
    fresh::ways_to(path.parent());
    let all = entries(path)?;
    for entry in all.iter().filter(|it| it.is_file() || it.is_dir()) {
        // What was there before may be closed to this user.
        files::sync(entry)
            .or_else(|error| if files::means_full(&error) { Err(error) } else { Ok(()) })?;
    }
    Ok(path.exists())
}
