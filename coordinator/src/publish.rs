//! Doing one chore. What must go is only moved to the trash, which is emptied separately.

use crate::machine::Event;
use crate::machine::format::{Chore, ChoreId, Files};
use crate::storage::Owner;
use crate::{keeping, notify};
use parking_lot::Mutex;
use scavenge_common::files::{self, if_present};
use scavenge_common::ids::TaskId;

use scavenge_common::pool::Pool;
use scavenge_common::pool::kept::{self, Kept};
use scavenge_common::protocol::worker::Folders;
use scavenge_common::{fresh, tree};
use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

const ALL_READERS: u32 = 0o055;

pub struct Publisher {
    pool: Pool,
    owner: Owner,
    has_trash: AtomicBool,
    /// The last results folder found open to all users. It is remembered because each check would
    /// be a call to a file server.
    open_to_all: Mutex<Option<PathBuf>>,
}

impl Publisher {
    pub fn new(pool: Pool, owner: Owner) -> Self {
        // An earlier coordinator may have left some trash.
        Self { pool, owner, has_trash: true.into(), open_to_all: Mutex::default() }
    }

    /// Whether anything has gone into the trash since this was last asked.
    pub fn take_has_trash(&self) -> bool {
        self.has_trash.swap(false, Ordering::SeqCst)
    }

    /// Tries the chore once, and returns the event that says how it went.
    pub fn attempt(&self, id: ChoreId, chore: &Chore) -> Event {
        match self.perform(chore) {
            Ok(true) => Event::ChoreDone(id),
            Ok(false) => Event::OutputMissing(id),
            Err(error) => {
                let place = match chore {
                    Chore::Remove { files: Files::Frozen, .. } => self.pool.private(),
                    Chore::Publish { batch, .. }
                    | Chore::BringBack { batch, .. }
                    | Chore::Remove { batch, .. } => self.pool.results(batch),
                    Chore::Keep { batch, .. } | Chore::SetAside { batch, .. } => {
                        self.pool.kept_of(batch)
                    }
                    Chore::DiscardImages { .. }
                    | Chore::Discard { .. }
                    | Chore::Tidy(_)
                    | Chore::Notify(_) => self.pool.work(),
                };
                let cause = format!("cannot update the results in {}: {error}", place.display());
                Event::ChoreStuck(id, cause)
            }
        }
    }

    /// Deletes what is in the trash. A failure is only logged, as it merely wastes space.
    pub fn empty_trash(&self) {
        for entry in fs::read_dir(self.trash()).into_iter().flatten().flatten() {
            if let Err(error) = tree::remove(&entry.path()) {
                tracing::warn!("cannot delete {}: {error}", entry.path().display());
            }
        }
    }

    fn trash(&self) -> PathBuf {
        self.pool.private().join("trash")
    }

    /// Does the chore. Returns false if it had no output to publish.
    fn perform(&self, chore: &Chore) -> io::Result<bool> {
        let pool = &self.pool;
        match chore {
            Chore::Publish { kept_checkpoint: None, is_writable: false, .. }
            | Chore::Tidy(_)
            | Chore::Notify(_) => {}
            Chore::Keep { .. }
            | Chore::Publish { .. }
            | Chore::Discard { .. }
            | Chore::DiscardImages { .. } => fresh::ways_to([&*pool.work()]),
            Chore::SetAside { batch, .. }
            | Chore::BringBack { batch, .. }
            | Chore::Remove { batch, .. } => {
                let folders = [
                    pool.kept_of(batch),
                    pool.results(batch),
                    pool.logs(batch),
                    pool.staged(batch),
                    pool.snapshots(),
                ];
                fresh::ways_to(folders.iter().map(PathBuf::as_path));
            }
        }
        match chore {
            Chore::Publish { task, batch, folder, kept_checkpoint, is_writable } => {
                let (mut output, checkpoint) =
                    (pool.output(*task, *folder), pool.checkpoint(*task, *folder));
                match kept_checkpoint.as_deref() {
                    Some("") => output = checkpoint,
                    // An earlier coordinator may have moved the checkpoint already.
                    Some(name)
                        if if_present(files::move_folder(&checkpoint, &output.join(name)))?
                            .is_some() =>
                    {
                        files::sync(&output)?
                    }
                    _ => {}
                }
                if *is_writable {
                    tree::protect(&tree::list(&output).unwrap_or_default());
                }
                return self.publish(&output, &pool.result(batch, task.number));
            }
            Chore::BringBack { task, batch, attempt } => {
                self.owner.hold()?;
                let earlier = pool.kept(batch, task.number, Kept::Result, *attempt);
                let is_back = self.publish(&earlier, &pool.result(batch, task.number))?;
                let _ = fs::remove_dir(pool.kept_for(batch, task.number));
                return Ok(is_back);
            }
            Chore::Discard { task, folders } => self.discard(*task, *folders),
            Chore::DiscardImages { task, folders } => {
                self.move_to_trash(folders.generations().map(|it| pool.images(*task, it)))?
            }
            Chore::Keep { task, batch, folders, is_done } => {
                for generation in folders.generations() {
                    self.owner.hold()?;
                    let kept = keeping::keep_folders(pool, *task, batch, generation, *is_done);
                    match kept.and_then(|outgrown| self.move_to_trash(outgrown)) {
                        // A chore that waited for room would hold up the `remove` that makes some.
                        Err(error) if files::means_full(&error) => {
                            tracing::warn!(
                                "what {batch}/{} has left stays in {}: {error}",
                                task.number,
                                pool.work().display()
                            );
                            return Ok(true);
                        }
                        kept => kept?,
                    }
                }
                self.discard(*task, *folders);
            }
            Chore::Tidy(_) => {}
            Chore::Notify(notice) => notify::run(pool, notice),
            Chore::SetAside { batch, numbers, attempts } => {
                let attempts = attempts.iter().copied().chain(std::iter::repeat(0));
                for (number, attempt) in numbers.iter().cloned().flatten().zip(attempts) {
                    // A deposed owner that wakes must not move its successor's results.
                    self.owner.hold()?;
                    kept::keep(
                        &pool.result(batch, number),
                        &pool.kept(batch, number, Kept::Result, attempt),
                    )?;
                }
                if_present(files::sync(&pool.results(batch)))?;
            }
            Chore::Remove { id, batch, snapshots, files } => {
                if *files != Files::Made {
                    snapshots
                        .iter()
                        .try_for_each(|name| keeping::rescue_added_files(pool, batch, name))?;
                    let snapshots = snapshots.iter().map(|name| pool.snapshots().join(name));
                    self.move_to_trash(snapshots.chain([pool.staged(batch)]))?;
                }
                if *files != Files::Frozen {
                    self.move_to_trash([
                        pool.results(batch),
                        pool.logs(batch),
                        pool.kept_of(batch),
                        pool.journals(*id),
                    ])?;
                    let prefix = format!("{}.", id.0);
                    let entries = fs::read_dir(pool.work()).into_iter().flatten().flatten();
                    let own =
                        entries.filter(|it| it.file_name().to_string_lossy().starts_with(&prefix));
                    self.move_to_trash(own.map(|entry| entry.path()))?;
                }
            }
        }
        Ok(true)
    }

    fn discard(&self, task: TaskId, folders: Folders) {
        for generation in folders.generations() {
            if let Err(error) = self.pool.discard(task, generation) {
                tracing::warn!("cannot delete a folder in {}: {error}", self.pool.work().display());
            }
        }
    }

    fn publish(&self, output: &Path, result: &Path) -> io::Result<bool> {
        let results = result.parent().unwrap_or(result);
        if files::move_folder(output, result).is_err() {
            fresh::ways_to([output, results]);
            if !fresh::exists(output)? {
                // An earlier coordinator may have published the output already.
                return fresh::exists(result);
            }
            *self.open_to_all.lock() = None;
            fs::create_dir_all(results)?;
            results.ancestors().skip(1).take(2).try_for_each(files::sync)?;
            // We did not publish this folder, so it may be the only copy of another input's result.
            if fresh::exists(result)? {
                self.owner.hold()?;
                let place = self.pool.set_aside(result)?;
                tracing::warn!(
                    "{} was in the way, and is now {}",
                    result.display(),
                    place.display()
                );
            }
            files::move_folder(output, result)?;
        }
        let is_open = self.open_to_all.lock().as_deref() == Some(results);
        if !is_open && open_the_way_to(result).is_ok_and(|readers| readers == ALL_READERS) {
            *self.open_to_all.lock() = Some(results.to_owned());
        }
        files::sync(results).map(|()| true)
    }

    /// Moves each folder to the trash, whole.
    fn move_to_trash(&self, folders: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
        let mut changed = BTreeSet::new();
        for folder in folders {
            // A deposed owner that wakes must not delete its successor's results.
            self.owner.hold()?;
            fs::create_dir_all(self.trash())?;
            let aside = files::sibling(&self.trash().join("it"));
            if if_present(files::move_folder(&folder, &aside))?.is_some() {
                self.has_trash.store(true, Ordering::SeqCst);
                changed.extend(folder.parent().map(Path::to_owned));
            }
        }
        changed.iter().try_for_each(|parent| files::sync(parent))
    }
}

/// Lets those who may read a result through the two folders above it, which were made under this
/// coordinator's umask and not the submitter's. Returns the mode bits of those readers.
fn open_the_way_to(result: &Path) -> io::Result<u32> {
    let readers = fs::metadata(result)?.permissions().mode() & ALL_READERS;
    let mut above = result.ancestors().skip(1).take(2);
    above.try_for_each(|folder| files::permit(folder, &fs::metadata(folder)?, readers))?;
    Ok(readers)
}
