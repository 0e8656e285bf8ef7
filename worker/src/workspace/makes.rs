//! `--makes`: clearing the way for outputs that a program writes in place, and checking them.

use crate::machine::Work;
use scavenge_common::files::{self, if_present};
use scavenge_common::makes::{self, Preexisting};
use scavenge_common::pool::Pool;
use scavenge_common::text::Text;
use scavenge_common::verdict::Failure;
use scavenge_common::{fresh, tree};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

fn paths(Work { assignment, spec }: &Work) -> Vec<PathBuf> {
    makes::paths(
        &spec.options.outputs.makes,
        &spec.recipe,
        &assignment.input,
        assignment.attempt.task.number,
    )
}

/// Notes what is at the `--makes` paths before a task's first attempt. Before a later one, it moves
/// all else aside, unless the task goes on from a save.
pub fn clear(pool: &Pool, work: &Work) -> io::Result<()> {
    if work.spec.options.outputs.makes.is_empty() {
        return Ok(());
    }
    let (assignment, note) = (&work.assignment, pool.found(work.assignment.attempt.task));
    let known = Preexisting::read(&note)?;
    let found_nothing = known.is_none() && assignment.was_done_before;
    let (mut found, mut has_news) = (known.unwrap_or_default(), false);
    let options = &work.spec.options;
    let has_saved = assignment.past.as_ref().is_some_and(|past| {
        past.resubmission.is_some() || (past.starts > 0 && work.spec.saves_in_place())
    });
    let goes_on = has_saved
        || (options.saving.resumes() && assignment.folders.oldest < assignment.attempt.number);
    for path in paths(work) {
        fresh::ways_to([&*path]);
        if path.canonicalize().is_ok_and(|real| pool.root().starts_with(real)) {
            return Err(io::Error::other(format!("{} holds the pool", path.display())));
        }
        let present = entries(&path)?;
        let before = found.0.entry(path.clone().into()).or_insert_with(|| {
            has_news = true;
            present.iter().filter(|_| !found_nothing).map(|it| Text::from(&**it)).collect()
        });
        if !goes_on {
            set_aside(&path, present, before)?;
        }
    }
    if has_news {
        fs::create_dir_all(pool.work())?;
        found.write(&note)?;
    }
    Ok(())
}

/// `path` and all that is below it, each folder before its content.
fn entries(path: &Path) -> io::Result<Vec<PathBuf>> {
    if if_present(fs::symlink_metadata(path))?.is_none() {
        return Ok(Vec::new());
    }
    let below = if path.is_dir() { tree::list(path)? } else { Vec::new() };
    Ok([path.to_owned()].into_iter().chain(below.into_iter().map(|(entry, _)| entry)).collect())
}

/// Moves what was not there `before` to `.NAME.unfinished` beside `path`, which no `*` matches.
/// Only the latest leftovers are kept.
fn set_aside(path: &Path, present: Vec<PathBuf>, before: &BTreeSet<Text>) -> io::Result<()> {
    let mut left = present;
    left.retain(|entry| !before.contains(&Text::from(&**entry)));
    left.dedup_by(|inner, outer| inner.starts_with(outer));
    let Some(name) = path.file_name().filter(|_| !left.is_empty()) else { return Ok(()) };
    // A link to a folder may lead to another file system.
    let real = if left[0] == path { path.to_owned() } else { path.canonicalize()? };
    let aside = real
        .with_file_name(Text::from([b".", name.as_encoded_bytes(), b".unfinished"].concat()).os());
    tree::remove(&aside)?;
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
    Ok(())
}

/// Syncs the `--makes` paths of a successful attempt, and fails if one is missing.
pub fn secure(work: &Work) -> Result<(), Failure> {
    for path in paths(work) {
        // The path may be on another disk than the pool, so an error here does not mean that the
        // pool is full.
        let unsynced = |error| Failure::UnreadableOutput(format!("{}: {error}", path.display()));
        if !sync(&path).map_err(unsynced)? {
            let shown = path.strip_prefix(work.spec.recipe.folder.path()).unwrap_or(&path);
            return Err(Failure::MissingOutput(shown.display().to_string()));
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
