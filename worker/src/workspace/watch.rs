//! While a command runs, and as it ends: whether it saves, and whether its files explain its
//! ending.

use super::space::SpaceWatch;
use super::{Workspace, saves, shortage};
use crate::machine::{Exit, Status};
use scavenge_common::output::LARGEST_RESULT;
use scavenge_common::spec::CONTINUE;
use scavenge_common::time::seconds;
use scavenge_common::verdict::Failure;
use shortage::DiskShortage;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::spawn_blocking;

/// The pause between looks for a save begins at a second, and doubles up to this.
const LONGEST_PAUSE: Duration = seconds(15);

impl Workspace {
    /// Starts to watch the pool's free space, for a command that is about to start.
    pub async fn watch_space(&self) -> SpaceWatch {
        self.shared.space.watch(&self.paths).await
    }

    /// Returns when the attempt is first seen to have saved, and never if it cannot.
    pub async fn first_save(self: &Arc<Self>) {
        let (inherited, mut pause) = (self.notes.lock().inherited, seconds(1));
        while inherited.is_some() {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let own = self.clone();
            let stamp = spawn_blocking(move || saves::stamp(&own.paths, &own.work.spec));
            if stamp.await.ok() != inherited {
                return;
            }
        }
        std::future::pending().await
    }

    /// Changes how a command has ended if it has lost its output folder, or lacked space. It must
    /// be called at once: deleting any output would make space, and hide the cause.
    pub async fn review(self: &Arc<Self>, watch: SpaceWatch, mut exit: Exit) -> Exit {
        self.notes.lock().is_short_of_memory = exit.details.shortage.is_some();
        if self.work.has_failed(&exit.status).is_none() {
            return exit;
        }
        self.notes.lock().was_brief = watch.is_brief();
        let result = exit.details.result.as_ref();
        let is_quick_success = self.is_disposable()
            && exit.status == Status::Code(0)
            && watch.is_brief()
            && result.is_none_or(|json| json.len() as u64 <= LARGEST_RESULT);
        // In a run of silent tasks, whoever takes these folders next is the first to look at them.
        if is_quick_success && self.follows_silence() && watch.has_had_plenty(&exit) {
            self.notes.lock().is_uninspected = true;
        } else {
            let own = self.clone();
            let review = move || own.inspect(watch, exit, is_quick_success);
            let Ok((reviewed, is_silent)) = spawn_blocking(review).await else {
                return Status::KeeperLost.into();
            };
            if !is_silent {
                return reviewed;
            }
            exit = reviewed;
        }
        self.shared.reusable.lock().push_back(self.clone());
        exit
    }

    /// Returns the reviewed exit, and whether the command is a quick success that has left its
    /// output empty, with space to spare.
    fn inspect(&self, watch: SpaceWatch, mut exit: Exit, is_quick_success: bool) -> (Exit, bool) {
        let is_silent = is_quick_success && self.folders.is_output_untouched(&self.paths);
        let is_refused = self.was_refused_files(is_silent);
        let has_succeeded = matches!(exit.status, Status::Code(0 | CONTINUE));
        if has_succeeded && !is_silent && self.paths.output.symlink_metadata().is_err() {
            exit.status = Status::Failed(Failure::output_deleted());
        }
        let has_failed = self.work.has_failed(&exit.status) == Some(true);
        let refusal = is_refused.then_some(DiskShortage::Files);
        self.notes.lock().suspect_files = watch.judge(&mut exit, has_failed, refusal);
        let is_reusable = is_silent && exit.status == Status::Code(0);
        (exit, is_reusable)
    }

    /// Notes whether the command was silent, and returns whether a quota of files explains that.
    /// Such a quota leaves no other sign than silence after a command that wrote.
    pub(super) fn was_refused_files(&self, is_silent: bool) -> bool {
        let is_refused =
            is_silent && !self.follows_silence() && shortage::refuses_files(&self.shared.pool);
        self.note_silence(is_silent && !is_refused);
        is_refused
    }

    pub(super) fn follows_silence(&self) -> bool {
        self.shared.silent_batches.lock().contains(&self.work.assignment.attempt.task.batch)
    }

    pub(super) fn note_silence(&self, is_silent: bool) {
        let batch = self.work.assignment.attempt.task.batch;
        let mut silent = self.shared.silent_batches.lock();
        _ = if is_silent { silent.insert(batch) } else { silent.remove(&batch) };
    }
}
