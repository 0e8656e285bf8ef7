//! After an attempt: making what is kept durable, and discarding the rest.

use super::{Notes, Workspace, inherit, saves, syncing};
use scavenge_common::files::{self, if_present};
use scavenge_common::output::FolderSize;
use scavenge_common::protocol::worker::OutputSummary;
use scavenge_common::receipt::{Item, results_read};
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use scavenge_common::{inbox, tree};
use std::ffi::OsString;

use std::fs;
use std::sync::Arc;
use tokio::task::spawn_blocking;

/// A task that leaves this file in its scratch folder is not retried.
const NO_RETRY: &str = ".no-retry";

/// How much is kept of what an attempt printed before it found the disk full.
const PRINTED_IN_VAIN: u64 = 64 << 10;

/// What an attempt has left.
pub struct Sealed {
    /// The final verdict. It differs from the one that was given if the output proved wanting.
    pub verdict: Verdict,
    pub summary: OutputSummary,
    /// The names of the letters that the task has put in the inbox.
    pub letters: Vec<OsString>,
    /// The batches whose results the task has asked Scavenge for.
    pub results_read: Vec<Item>,
}

impl Workspace {
    /// Keeps or discards the attempt's files, as its verdict requires. `replied` is the result that
    /// a warm process returned.
    pub async fn seal(
        self: Arc<Self>,
        verdict: Verdict,
        replied: Option<String>,
        keeps_checkpoint: bool,
    ) -> Sealed {
        if self.folders.are_handed_over() {
            return Sealed::empty(verdict, replied);
        }
        let sealing = spawn_blocking(move || {
            let is_uninspected = self.notes.lock().is_uninspected;
            let is_silent = is_uninspected.then(|| self.folders.is_output_untouched(&self.paths));
            if !self.folders.keep() {
                return Sealed::empty(verdict, replied);
            }
            let is_refused = is_silent.is_some_and(|it| self.was_refused_files(it));
            let verdict =
                if is_refused && verdict == Verdict::Done { Verdict::DiskFull } else { verdict };
            let found_no_save = self.notes.lock().found_no_save;
            let (restored, is_short_of_memory) = {
                let mut notes = self.notes.lock();
                (notes.restored.take(), notes.is_short_of_memory)
            };
            self.follow_output(restored.as_ref());
            let (mut verdict, mut summary) =
                self.keep_or_discard(verdict, replied, keeps_checkpoint);
            if self.work.spec.options.saving.saves_processes() {
                self.seal_images(restored, is_short_of_memory, &mut verdict, &mut summary);
            }
            let (letters, results_read, forbids_retry) = self.discard_scratch();
            Sealed {
                verdict,
                summary: OutputSummary { forbids_retry, found_no_save, ..summary },
                letters,
                results_read,
            }
        });
        sealing.await.unwrap_or_else(|_| Sealed::empty(Verdict::Evicted(Eviction::Lost), None))
    }

    /// Deletes the scratch folder. Returns the letters and the results that the task has noted there, and whether
    /// the task forbids a retry.
    fn discard_scratch(&self) -> (Vec<OsString>, Vec<Item>, bool) {
        let scratch = &self.paths.scratch;
        if if_present(fs::remove_dir(scratch)).is_ok() {
            return Default::default();
        }
        let found = (
            inbox::posted_by_task(scratch),
            results_read(scratch).collect(),
            scratch.join(NO_RETRY).exists(),
        );
        let _ = tree::remove(scratch);
        found
    }

    /// Deletes the output of an attempt whose successor starts from nothing.
    pub(super) fn discard(&self) {
        self.shared.space.let_all_see_a_shortage();
        let _ = tree::remove(&self.paths.output);
    }

    /// Cuts the standard output of an attempt that will be repeated for want of room, which it may
    /// have used up by printing. Returns the size that the log had.
    fn cut_standard_output(&self) -> u64 {
        let log = self.paths.logs[0].path();
        let size = log.symlink_metadata().ok().filter(|it| it.is_file()).map_or(0, |it| it.len());
        if size > PRINTED_IN_VAIN && !self.work.spec.options.saving.resumes() {
            self.shared.space.let_all_see_a_shortage();
            let _ = fs::File::options()
                .write(true)
                .open(log)
                .and_then(|it| it.set_len(PRINTED_IN_VAIN));
        }
        size
    }

    fn keep_or_discard(
        &self,
        mut verdict: Verdict,
        replied: Option<String>,
        keeps_checkpoint: bool,
    ) -> (Verdict, OutputSummary) {
        let (shared, work, paths) = (&self.shared, &*self.work, &self.paths);
        let notes = std::mem::take(&mut *self.notes.lock());
        if !work.leads() {
            // This gang member may have saved a shard of the checkpoint.
            let _ = work.spec.options.saving.resumes().then(|| syncing::sync(&paths.checkpoint));
            return (verdict, OutputSummary::default());
        }
        if verdict == Verdict::Done
            && let Some(file) = work
                .assignment
                .suspect_files
                .iter()
                .find_map(|it| it.if_unchanged_in(&paths.output))
        {
            let file = paths.output.join(file.path());
            verdict = Verdict::Failed(Failure::CutShort(file.display().to_string()));
        }
        if verdict == Verdict::Done {
            match self.finish_output(replied, keeps_checkpoint, &notes) {
                Ok(summary)
                    if summary.has_output
                        && notes.was_brief
                        && shared.space.has_just_used_up_the_quota() =>
                {
                    verdict = Verdict::DiskFull;
                }
                Ok(summary) => return (verdict, summary),
                Err(_) if shared.pool.is_full() => verdict = Verdict::DiskFull,
                Err(instead) => verdict = instead,
            }
        }
        let mut summary = OutputSummary::default();
        if verdict == Verdict::DiskFull {
            let sizes =
                [&paths.output, &paths.checkpoint].map(|it| tree::list(it).unwrap_or_default());
            let FolderSize { files, bytes } = FolderSize::of(sizes.iter().flatten());
            // A host of empty files fills a disk too.
            summary.output_bytes = bytes.max(files * 4096) + self.cut_standard_output();
        }
        if !work.spec.options.saving.resumes() {
            // The coordinator knows whether an attempt that it has recalled is its task's last.
            let may_be_the_last =
                matches!(verdict, Verdict::Failed(_) | Verdict::Evicted(Eviction::Recalled));
            summary.has_output = may_be_the_last && tree::is_used(&paths.output);
            summary.discarded_a_save = !summary.has_output
                && matches!(verdict, Verdict::Evicted(_))
                && saves::seems_to_hold_one(&paths.output);
            if summary.has_output { self.prepare_to_keep(&paths.output) } else { self.discard() }
        } else if verdict != Verdict::Unstarted && work.spec.options.saving.saves_itself() {
            self.keep_for_the_next(&mut verdict, &mut summary, notes);
        }
        (verdict, summary)
    }

    /// Syncs the folders that the task's next attempt inherits, and says what they hold.
    fn keep_for_the_next(&self, verdict: &mut Verdict, summary: &mut OutputSummary, notes: Notes) {
        let (work, paths) = (&*self.work, &self.paths);
        let synced = syncing::sync(&paths.checkpoint).and_then(|_| syncing::sync(&paths.output));
        if synced.is_err_and(|error| files::means_full(&error)) {
            *verdict = Verdict::DiskFull;
        }
        summary.has_saved = tree::is_used(&paths.checkpoint) || tree::is_used(&paths.output);
        if *verdict == Verdict::NextRound {
            inherit::note_round(&self.shared.pool, &work.assignment, work.assignment.round + 1);
        }
        summary.suspect_files = notes.suspect_files;
        summary.saved_nothing = notes.inherited == Some(saves::stamp(paths, &work.spec));
        if let Verdict::Evicted(_) | Verdict::Failed(_) = verdict {
            let saves = tree::walk(&paths.checkpoint).unwrap_or_default().into_iter();
            let newest = saves.filter_map(|(_, about)| about.modified().ok()).max();
            summary.unsaved = newest.map(|time| time.elapsed().unwrap_or_default());
        }
        let must_progress = matches!(
            verdict,
            Verdict::NextRound
                | Verdict::Sliced
                | Verdict::Requeued
                | Verdict::Evicted(Eviction::TimeLimit | Eviction::Cancelled)
        );
        // A gang's verdict may be another member's.
        if must_progress || work.assignment.gang.is_some() {
            let output_counts =
                *verdict == Verdict::NextRound || saves::may_save_in_output(&work.spec);
            summary.checkpoint = Some(saves::fingerprint(paths, output_counts));
        }
    }
}

impl Sealed {
    fn empty(verdict: Verdict, replied: Option<String>) -> Self {
        let result = replied.filter(|_| verdict == Verdict::Done).map(Ok);
        Self {
            verdict,
            summary: OutputSummary { result, ..OutputSummary::default() },
            letters: Vec::new(),
            results_read: Vec::new(),
        }
    }
}
