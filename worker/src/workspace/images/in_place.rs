//! Saving the files that a task alone writes in place, and taking back what it changed after a save.
//!
//! Nothing is deleted: a version that is taken back goes to `kept/`. A file that others write to as
//! well is never touched.

use super::changes::{
    self, APPENDED, Change, FOLDER, Log, MOVED, OPEN, OVERWRITTEN, SHARED, Saved, UPDATED,
};
use crate::archive::{self, about};
use crate::dump::Access;
use crate::recorder;
use crate::workspace::Workspace;
use scavenge_common::pool::kept::Kept;
use scavenge_common::receipt::Stamp;
use scavenge_common::text::Text;
use scavenge_common::{files, fresh, tree};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

/// A file that has changed this long after the task's last sign of life was written by somebody else.
const LATER_NANOSECONDS: i64 = 30_000_000_000;
/// Some file systems count in seconds, so a file this young can change and keep its stamp.
const YOUNG_NANOSECONDS: i64 = 2_000_000_000;
/// A larger file that was opened for writing is saved only once it has changed.
const LARGEST_SAVED_IN_CASE: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Undo {
    Remove,
    /// Put the saved version back.
    Replace,
    /// Cut the file to this size.
    Cut(u64),
    /// It has changed, and there is no copy of it.
    Impossible,
}

fn stamp(path: &Path) -> Option<Stamp> {
    let about = path.symlink_metadata().ok()?;
    Some(about.is_file().then(|| Stamp::at(path)).flatten().unwrap_or(Stamp::of(&about)))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    tree::list(folder).unwrap_or_default().into_iter().map(|it| it.0)
}

impl Workspace {
    pub(super) fn change_log(&self) -> Log {
        Log(self.shared.pool.changes(self.work.assignment.attempt.task))
    }

    /// The task's changes, without those to caches and to the pool's own files.
    fn own_changes(&self) -> BTreeMap<PathBuf, Change> {
        let (pool, spec, mut all) = (&self.shared.pool, &self.work.spec, self.change_log().read());
        let is_the_pools =
            |it: &Path| it.starts_with(pool.root()) && !it.starts_with(pool.snapshots());
        let is_a_tools =
            |it| recorder::is_a_tools(it, spec.recipe.folder.path(), spec.environment.get("HOME"));
        let unwanted = Vec::from_iter(
            all.iter()
                .filter(|(path, it)| {
                    !it.letters.contains(&OPEN) && (is_the_pools(path) || is_a_tools(&it.named))
                })
                .map(|it| it.0.clone()),
        );
        unwanted.iter().for_each(|it| _ = all.remove(it));
        all
    }

    /// What there is to save in place now. `written` are the files that are open for writing, some of
    /// which a static program has opened unseen.
    pub(super) fn survey_in_place(&self, written: &[(&Path, Access)]) -> io::Result<Saved> {
        let (log, known) = (self.change_log(), self.change_log().read());
        let is_new = |path: &&Path| known.get(*path).is_none_or(|it| !it.letters.contains(&OPEN));
        log.add(OPEN, written.iter().map(|it| it.0).filter(is_new))?;
        let (changes, mut saved) = (self.own_changes(), Saved::default());
        saved.time = files::touch(&log.0).map_or(Stamp::now(), |()| log.last_sign());
        saved.held =
            written.iter().filter(|it| it.1 == Access::Write).map(|it| it.0.into()).collect();
        let moved =
            changes.iter().filter(|(_, it)| it.letters.contains(&MOVED)).map(|it| it.0.clone());
        let made = Vec::from_iter(self.paths.made.iter().map(|it| changes::real(it, OPEN)));
        saved.trees = moved
            .chain(made.clone())
            .filter(|it| it.is_dir() && !it.is_symlink())
            .map(Text::from)
            .collect();
        let within = Vec::from_iter(saved.trees.iter().flat_map(|it| entries(it.path())));
        for path in changes.keys().chain(&made).chain(&within) {
            let (now, before) = (stamp(path), changes.get(path).and_then(|it| it.before));
            let is_only_read = now
                .zip(before)
                .is_some_and(|(now, before)| now.is_like(before) && now.0 > LARGEST_SAVED_IN_CASE);
            saved.paths.extend((!is_only_read).then(|| (Text::from(&**path), now)));
        }
        let created = changes
            .values()
            .filter(|it| it.letters.contains(&OVERWRITTEN) || it.letters.contains(&MOVED));
        saved.created = created.map(|it| Text::from(&*it.named)).collect();
        Ok(saved)
    }

    /// Puts the task's files in place as they were at a save, whose copies are in `pack`. With no
    /// save, it puts them as they were before the task. It changes nothing unless it can do so.
    pub(super) fn roll_back(&self, save: Option<(&Saved, &Path)>) -> io::Result<()> {
        let (log, changes, nothing) = (self.change_log(), self.own_changes(), Saved::default());
        let saved = save.map_or(&nothing, |it| it.0);
        fresh::ways_to(changes.keys().filter_map(|it| it.parent()));
        let mut undos = undos(saved, &changes);
        let shared = self.shared_among(&undos, &changes, saved.time);
        let is_spoilt = |(path, undo): &(&PathBuf, &Undo)| {
            **undo == Undo::Impossible
                || (shared.contains(*path) && saved.held.contains(&Text::from(&***path)))
        };
        if let Some((path, _)) = undos.iter().find(is_spoilt).filter(|_| save.is_some()) {
            return Err(io::Error::other(format!(
                "{} has changed since, and cannot be put back",
                path.display()
            )));
        }
        // The time of the log is about to move, and would then hide who else has written.
        log.add(
            SHARED,
            shared
                .iter()
                .filter(|it| changes.get(*it).is_none_or(|it| !it.letters.contains(&SHARED)))
                .map(|it| &**it),
        )?;
        undos.retain(|path, _| !shared.contains(path));
        let _ = files::touch(&log.0);
        for (path, undo) in undos.iter().rev() {
            let is_plain = changes.get(path).is_some_and(|it| it.letters.iter().eq(&[FOLDER]));
            self.undo(path, *undo, is_plain).map_err(about(path))?;
        }
        let Some((_, pack)) = save else { return Ok(()) };
        archive::unpack(&mut BufReader::new(File::open(pack)?), "/".as_ref(), |it| {
            undos.get(it) == Some(&Undo::Replace)
        })
    }

    fn shared_among(
        &self,
        undos: &BTreeMap<PathBuf, Undo>,
        changes: &BTreeMap<PathBuf, Change>,
        since: i64,
    ) -> BTreeSet<PathBuf> {
        let (log, paths) = (self.change_log(), BTreeSet::from_iter(undos.keys().map(|it| &**it)));
        if paths.is_empty() {
            return BTreeSet::new();
        }
        let latest = log.last_sign().max(since).saturating_add(LATER_NANOSECONDS);
        let is_known = |path: &&&Path| {
            changes.get(**path).is_some_and(|it| it.letters.contains(&SHARED))
                || stamp(path).is_some_and(|it| it.1 > latest)
        };
        let known = paths.iter().filter(is_known).map(|it| it.to_path_buf());
        known.chain(log.changed_by_others(&paths, since)).collect()
    }

    /// `is_plain` is true of a folder that the task has only made, and that others may have filled.
    fn undo(&self, path: &Path, undo: Undo, is_plain: bool) -> io::Result<()> {
        let kept = self
            .shared
            .pool
            .kept_for(&self.work.spec.name, self.work.assignment.attempt.task.number);
        let keep = |path: &Path| {
            // Only the latest folder of a name is kept, and a rename does not replace one.
            let attempt = if path.is_dir() { self.work.assignment.attempt.number } else { 0 };
            recorder::keep(&path.into(), &kept, Kept::Made.word(), attempt)
        };
        match undo {
            Undo::Remove if fs::remove_dir(path).is_ok() || is_plain => Ok(()),
            Undo::Remove | Undo::Replace => files::if_present(keep(path)).map(drop),
            Undo::Cut(size) => {
                let draft = files::sibling(path);
                fs::copy(path, &draft)
                    .and_then(|_| File::options().write(true).open(&draft)?.set_len(size))?;
                keep(path).and_then(|()| fs::rename(&draft, path))
            }
            Undo::Impossible => Ok(()),
        }
    }
}

/// What would have to be done to each path, if it were the task's alone.
fn undos(saved: &Saved, changes: &BTreeMap<PathBuf, Change>) -> BTreeMap<PathBuf, Undo> {
    let is_saved = |path: &Path| saved.paths.contains_key(&path.into());
    let mut all = BTreeMap::new();
    for (path, then) in &saved.paths {
        let undo = match (stamp(path.path()), then) {
            (None, None) => continue,
            (Some(_), None) => Undo::Remove,
            (Some(_), Some(_)) if path.path().is_dir() && !path.path().is_symlink() => continue,
            (Some(now), Some(then))
                if now.is_like(*then) && !may_hide_a_change(*then, saved.time) =>
            {
                continue;
            }
            (_, Some(_)) => Undo::Replace,
        };
        all.insert(path.path().to_owned(), undo);
    }
    let added = saved
        .trees
        .iter()
        .flat_map(|it| entries(it.path()))
        .filter(|it| !is_saved(it) && !changes.contains_key(it));
    all.extend(added.map(|it| (it, Undo::Remove)));
    let later = Vec::from_iter(changes.iter().filter(|(path, _)| !is_saved(path)));
    // If something of the user's was renamed, any new name may be what holds it now.
    let has_moved_theirs = later.iter().any(|(path, it)| {
        it.letters.contains(&MOVED) && it.before.is_some() && stamp(path).is_none()
    });
    all.retain(|path, undo| {
        !(has_moved_theirs
            && *undo == Undo::Remove
            && changes.get(path).is_some_and(|it| it.letters.contains(&MOVED)))
    });
    for (path, Change { before, letters, .. }) in later {
        let has = |letter| letters.contains(&letter);
        let Some(now) = stamp(path) else { continue };
        let undo = match before {
            None if has(MOVED) && has_moved_theirs => continue,
            None if letters.iter().all(|it| [OPEN, SHARED].contains(it)) => continue,
            None => Undo::Remove,
            Some(before) if now.is_like(*before) || has(OVERWRITTEN) || has(MOVED) => continue,
            Some(_) if has(UPDATED) => Undo::Impossible,
            Some(before) if has(APPENDED) && now.0 > before.0 => Undo::Cut(before.0),
            Some(_) => continue,
        };
        all.insert(path.clone(), undo);
    }
    all
}

fn may_hide_a_change(stamp: Stamp, saved: i64) -> bool {
    stamp.1 % 1_000_000_000 == 0 && stamp.1 > saved - YOUNG_NANOSECONDS
}
