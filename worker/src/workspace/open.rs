//! Before a command starts: making its files ready.

use super::folders::{self, Stamps};
use super::{Workspace, inherit, makes, previous, saves};
use crate::machine::{Status, Step};
use scavenge_common::files;
use scavenge_common::inbox;
use scavenge_common::text::Text;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;

impl Workspace {
    /// Makes the attempt's files ready, and blocks meanwhile. It is called for each step, and does
    /// only what earlier ones have left to do. `umask` is that of the command. A long copy is given
    /// up once `is_abandoned` says so.
    pub fn open(
        &self,
        step: Step,
        umask: u32,
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<(), Status> {
        let (shared, work) = (&self.shared, &self.work);
        if work.spec.options.saving.saves_itself() {
            let inherited = inherit::inherit(&shared.pool, work, &self.paths, umask, is_abandoned);
            let inherited = inherited.map_err(folders_failed)?;
            if step != Step::Until {
                let found_no_save = work.leads()
                    && work.assignment.round == 1
                    && saves::is_empty(&self.paths, &work.spec);
                let mut notes = self.notes.lock();
                (notes.inherited, notes.found_no_save) = (inherited, found_no_save);
            }
        }
        let first = if work.assignment.gang.is_some() { Step::Rendezvous } else { Step::Command };
        if step == first && work.leads() {
            previous::check(work, &self.paths).map_err(Status::Failed)?;
            let found_no_save = self.notes.lock().found_no_save;
            makes::clear(&shared.pool, work, &self.paths, found_no_save).map_err(|error| {
                match files::means_full(&error) {
                    true if shared.pool.is_full() => Status::DiskFull,
                    _ => Status::CannotStart(format!("cannot clear the way for --makes: {error}")),
                }
            })?;
        }
        if step != Step::Rendezvous {
            let stamps = self.reuse_folders(umask).map_or_else(|| self.make_folders(umask), Ok);
            self.folders.own(stamps.map_err(folders_failed)?);
            if work.assignment.attempt.number > 1 && self.notes.lock().found_no_save {
                fs::write(self.paths.scratch.join(inbox::FOUND_NO_SAVE), "")
                    .map_err(folders_failed)?;
            }
        }
        Ok(())
    }

    /// Opens it on the caller's thread, if that only takes renaming folders on this node's own
    /// disks. That is quicker than waking another thread, and no server can leave it hanging.
    pub fn open_at_once(&self, umask: u32) -> bool {
        let stamps = self.shared.is_on_local_disks.then(|| self.reuse_folders(umask)).flatten();
        stamps.inspect(|it| self.folders.own(*it)).is_some()
    }

    fn make_folders(&self, umask: u32) -> io::Result<Stamps> {
        let make = |path| folders::make(path, self.shared.umask, umask);
        Ok(Stamps { scratch: make(&self.paths.scratch)?, output: make(&self.paths.output)?, umask })
    }

    /// Whether nothing will look for the attempt's folders afterwards, if its command leaves them
    /// untouched.
    pub(super) fn is_disposable(&self) -> bool {
        let options = &self.work.spec.options;
        !options.saving.resumes()
            && options.execution.gang.is_none()
            && options.outputs.is_empty()
            && self.work.assignment.previous_size.is_none()
    }

    /// Takes over an earlier attempt's untouched folders. Renaming a folder costs far less than
    /// deleting it and making another.
    fn reuse_folders(&self, umask: u32) -> Option<Stamps> {
        let shared = &self.shared;
        while self.is_disposable() {
            // The oldest goes first, so that one that wrote is seen before the silent ones after it.
            let earlier = shared.reusable.lock().pop_front()?;
            if !earlier.follows_silence() {
                continue;
            }
            match earlier.folders.hand_over(&earlier.paths, &self.paths, umask) {
                Ok(stamps) => return Some(stamps),
                Err(folders::NotHandedOver::HasOutput) => earlier.note_silence(false),
                Err(folders::NotHandedOver::Otherwise) => {}
            }
        }
        None
    }

    /// Makes the logs links to `files`, for a command that writes to those itself. This blocks.
    pub fn link_logs(&self, files: [&Text; 2], umask: Option<u32>) {
        let umask = umask.unwrap_or(self.shared.umask);
        for (log, file) in self.paths.logs.iter().zip(files) {
            let link = || symlink(file.path(), log.path());
            let make_folder = |folder| folders::make(folder, self.shared.umask, umask).map(drop);
            let _ = link()
                .or_else(|_| log.path().parent().map_or(Ok(()), make_folder).and_then(|()| link()));
        }
    }
}

pub fn folders_failed(error: io::Error) -> Status {
    match files::means_full(&error) {
        true => Status::DiskFull,
        false => Status::CannotStart(format!("cannot make its folders: {error}")),
    }
}
