//! After an attempt: making what is kept durable, and discarding the rest.

use super::links::Publication;
use super::{Notes, Paths, Workspace, makes, saves, syncing};
use scavenge_common::files::{self, if_present};
use scavenge_common::output::{FolderSize, LARGEST_RESULT, read_result};
use scavenge_common::protocol::worker::OutputSummary;
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use scavenge_common::{inbox, tree};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};
use tokio::task::spawn_blocking;

/// A task that leaves this file in its scratch folder is not retried.
const NO_RETRY: &str = ".no-retry";

/// What an attempt has left.
pub struct Sealed {
    /// The final verdict. It differs from the one that was given if the output proved wanting.
    pub verdict: Verdict,
    pub summary: OutputSummary,
    /// The names of the letters that the task has put in the inbox.
    pub letters: Vec<OsString>,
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
            let (letters, forbids_retry) = self.discard_scratch();
            let (verdict, summary) = self.keep_or_discard(verdict, replied, keeps_checkpoint);
            Sealed { verdict, summary: OutputSummary { forbids_retry, ..summary }, letters }
        });
        sealing.await.unwrap_or_else(|_| Sealed::empty(Verdict::Evicted(Eviction::Lost), None))
    }

    /// Deletes the scratch folder. Returns the letters that the task has noted there, and whether
    /// the task forbids a retry.
    fn discard_scratch(&self) -> (Vec<OsString>, bool) {
        let scratch = &self.paths.scratch;
        if if_present(fs::remove_dir(scratch)).is_ok() {
            return (Vec::new(), false);
        }
        let found = (inbox::posted_by_task(scratch), scratch.join(NO_RETRY).exists());
        let _ = tree::remove(scratch);
        found
    }

    /// Deletes the output of an attempt whose successor starts from nothing.
    fn discard(&self) {
        self.shared.space.let_all_see_a_shortage();
        let _ = tree::remove(&self.paths.output);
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
            summary.output_bytes = bytes.max(files * 4096);
        }
        if !work.spec.options.saving.resumes() {
            self.discard();
        } else if verdict != Verdict::Unstarted {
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
        summary.has_saved = syncing::is_used(&paths.checkpoint) || syncing::is_used(&paths.output);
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

    /// Checks and syncs a successful attempt's output. The error is the verdict to give instead of
    /// success.
    fn finish_output(
        &self,
        mut replied: Option<String>,
        keeps_checkpoint: bool,
        notes: &Notes,
    ) -> Result<OutputSummary, Verdict> {
        let (work, paths) = (&*self.work, &self.paths);
        let keeps_checkpoint = keeps_checkpoint && syncing::is_used(&paths.checkpoint);
        let is_required = work.spec.options.outputs.require.contains(&"result.json".into());
        if let Some(json) =
            replied.take_if(|json| is_required || json.len() as u64 > LARGEST_RESULT)
        {
            fs::write(paths.output.join("result.json"), json).map_err(unsaved)?;
        }
        for required in &work.spec.options.outputs.require {
            let file = paths.values(work).expand(required);
            // A name that all tasks share proves nothing outside the output folder.
            let is_beside =
                file != *required && work.spec.recipe.folder.path().join(file.path()).exists();
            let in_checkpoint = file.path().strip_prefix("checkpoint");
            let is_kept = keeps_checkpoint
                && in_checkpoint.is_ok_and(|it| paths.checkpoint.join(it).exists());
            if !(paths.output.join(file.path()).exists() || is_beside || is_kept) {
                return Err(Verdict::Failed(Failure::MissingOutput(required.to_string())));
            }
        }
        match makes::secure(work) {
            Err(Failure::MissingOutput(_)) if notes.has_successor => {}
            secured => secured.map_err(Verdict::Failed)?,
        }
        let kept_checkpoint = keeps_checkpoint.then(|| name_for_checkpoint(&paths.output));
        let kept_checkpoint = kept_checkpoint.transpose().map_err(unsaved)?;
        // This fails unless the folder is empty, so a silent task needs no listing.
        match (!keeps_checkpoint).then(|| if_present(fs::remove_dir(&paths.output))) {
            Some(Ok(Some(()))) => {
                return Ok(OutputSummary { result: replied.map(Ok), ..OutputSummary::default() });
            }
            Some(Ok(None)) => return Err(Verdict::Failed(Failure::output_deleted())),
            _ => {}
        }
        let extent = make_ready(paths, kept_checkpoint.as_deref()).map_err(unsaved)?;
        files::sync(&self.shared.pool.work()).map_err(unsaved)?;
        // A bad `result.json` does not undo an hour's work: the file is published like any other.
        let result = replied.map(Ok).or_else(|| read_result(&paths.output));
        let output_bytes = extent.bytes;
        Ok(OutputSummary {
            has_output: true,
            result,
            output_bytes,
            extent,
            kept_checkpoint,
            ..OutputSummary::default()
        })
    }
}

impl Sealed {
    fn empty(verdict: Verdict, replied: Option<String>) -> Self {
        let result = replied.filter(|_| verdict == Verdict::Done).map(Ok);
        Self {
            verdict,
            summary: OutputSummary { result, ..OutputSummary::default() },
            letters: Vec::new(),
        }
    }
}

/// A free name in the output for a kept checkpoint. The coordinator moves the checkpoint there once
/// the result is accepted: until then, another attempt may need it.
fn name_for_checkpoint(output: &Path) -> io::Result<String> {
    files::permit(output, &fs::metadata(output)?, 0o700)?;
    let (mut name, mut number) = ("checkpoint".to_owned(), 1);
    // TensorFlow writes a file of that name.
    while if_present(fs::symlink_metadata(output.join(&name)))?.is_some() {
        number += 1;
        name = format!("checkpoint.{number}");
    }
    Ok(name)
}

/// Mends and syncs what is to be published, and returns its size.
fn make_ready(paths: &Paths, kept_checkpoint: Option<&str>) -> io::Result<FolderSize> {
    let mut publication = Publication { kept: vec![(&paths.output, "".as_ref())], deleted: None };
    match kept_checkpoint {
        Some(name) => publication.kept.push((&paths.checkpoint, name.as_ref())),
        None => publication.deleted = Some(&paths.checkpoint),
    }
    let mut all = Vec::new();
    for (folder, _) in &publication.kept {
        let mut entries = tree::walk(folder)?;
        if publication.mend(&entries)? {
            entries = tree::walk(folder)?;
        }
        syncing::sync_entries(folder, &entries)?;
        all.extend(entries);
    }
    Ok(FolderSize::of(&all))
}

fn unsaved(error: io::Error) -> Verdict {
    match files::means_full(&error) {
        true => Verdict::DiskFull,
        false => Verdict::Failed(Failure::UnreadableOutput(error.to_string())),
    }
}
