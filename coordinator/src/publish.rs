//! The thread that does the chores, strictly in order.

use crate::commit::SharedOwner;
use crate::completion::{Completion, Completions};
use crate::machine::Event;
use crate::machine::format::{Chore, ChoreId};
use scavenge_common::files::{self, if_present};
use scavenge_common::pool::Pool;
use scavenge_common::time::seconds;
use scavenge_common::tree;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc::Receiver;
use std::{fs, thread};

pub struct Publisher {
    pub pool: Pool,
    pub owner: SharedOwner,
    pub completions: Completions,
}

impl Publisher {
    pub fn run(self, chores: Receiver<(ChoreId, Chore)>) {
        for (id, chore) in chores {
            let event = loop {
                match self.perform(&chore) {
                    Ok(true) => break Event::ChoreDone(id),
                    Ok(false) => break Event::OutputMissing(id),
                    Err(error) => {
                        let place = match &chore {
                            Chore::Publish { batch, .. }
                            | Chore::Clear { batch, .. }
                            | Chore::Remove { batch, .. } => self.pool.results(batch),
                            Chore::Discard { .. } => self.pool.work(),
                        };
                        let place = place.display();
                        let cause = format!("cannot update the results in {place}: {error}");
                        if self
                            .completions
                            .send(Completion::Event(Event::ChoreStuck(cause)))
                            .is_err()
                        {
                            return;
                        }
                        thread::sleep(seconds(1));
                    }
                }
            };
            let _ = self.completions.send(Completion::Event(event));
        }
    }

    /// False if there was nothing to publish.
    fn perform(&self, chore: &Chore) -> io::Result<bool> {
        let pool = &self.pool;
        match chore {
            Chore::Publish { task, batch, folder, kept_checkpoint } => {
                let output = pool.output(*task, *folder);
                if let Some(name) = kept_checkpoint {
                    let checkpoint = pool.checkpoint(*task, *folder);
                    // An earlier coordinator may have moved it.
                    if if_present(files::move_folder(&checkpoint, &output.join(name)))?.is_some() {
                        files::sync(&output)?;
                    }
                }
                return self.publish(&output, &pool.result(batch, task.number));
            }
            Chore::Discard { task, folders } => {
                for generation in folders.generations() {
                    if let Err(error) = pool.discard(*task, generation) {
                        tracing::warn!(
                            "cannot delete a folder in {}: {error}",
                            pool.work().display()
                        );
                    }
                }
            }
            Chore::Clear { batch, numbers } => {
                for number in numbers.iter().cloned().flatten() {
                    self.withdraw(&pool.result(batch, number))?;
                }
            }
            Chore::Remove { id, batch, snapshots } => {
                snapshots
                    .iter()
                    .try_for_each(|name| self.withdraw(&pool.snapshots().join(name)))?;
                self.withdraw(&pool.staged(batch))?;
                self.withdraw(&pool.results(batch))?;
                self.withdraw(&pool.logs(batch))?;
                let prefix = format!("{}.", id.0);
                let entries = fs::read_dir(pool.work()).into_iter().flatten().flatten();
                let own =
                    entries.filter(|it| it.file_name().to_string_lossy().starts_with(&prefix));
                own.for_each(|entry| tidy(&entry.path()));
            }
        }
        Ok(true)
    }

    fn publish(&self, output: &Path, result: &Path) -> io::Result<bool> {
        let results = result.parent().unwrap_or(result);
        match files::move_folder(output, result) {
            Ok(()) => {}
            // An earlier coordinator may have moved it.
            Err(_) if !output.try_exists()? => return result.try_exists(),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(results)?;
                results.ancestors().skip(1).take(2).try_for_each(files::sync)?;
                files::move_folder(output, result)?;
            }
            // Something that we did not publish is in the way.
            Err(_) if result.try_exists()? => {
                self.withdraw(result)?;
                files::move_folder(output, result)?;
            }
            Err(error) => return Err(error),
        }
        let _ = open_the_way_to(result);
        files::sync(results).map(|()| true)
    }

    /// Takes a folder away whole, then deletes it.
    fn withdraw(&self, folder: &Path) -> io::Result<()> {
        // A deposed owner that wakes must not delete its successor's results.
        if !self.owner.lock().is_fresh() {
            self.owner.lock().renew()?;
        }
        let trash = self.pool.private().join("trash");
        tidy(&trash);
        fs::create_dir_all(&trash)?;
        let aside = files::sibling(&trash.join("it"));
        if if_present(files::move_folder(folder, &aside))?.is_some() {
            folder.parent().map_or(Ok(()), files::sync)?;
        }
        tidy(&trash);
        Ok(())
    }
}

/// Lets those who may read a result through the two folders above it, which were made under this
/// coordinator's umask and not the submitter's.
fn open_the_way_to(result: &Path) -> io::Result<()> {
    let readers = fs::metadata(result)?.permissions().mode() & 0o055;
    let mut above = result.ancestors().skip(1).take(2);
    above.try_for_each(|folder| files::permit(folder, &fs::metadata(folder)?, readers))
}

/// A folder that cannot be deleted wastes space, and must not hold up the results behind it.
fn tidy(folder: &Path) {
    if let Err(error) = tree::remove(folder) {
        tracing::warn!("cannot delete {}: {error}", folder.display());
    }
}
