//! Making a successful attempt's folders ready to be its task's result.

use super::links::Publication;
use super::{Notes, Workspace, makes, previous, syncing};
use scavenge_common::files::{self, if_present};
use scavenge_common::output::{FolderSize, LARGEST_RESULT, read_result, with_final_paths};
use scavenge_common::pool::kept::Kept;
use scavenge_common::protocol::worker::OutputSummary;
use scavenge_common::tree;
use scavenge_common::verdict::{Failure, Verdict};
use std::borrow::Cow;
use std::path::Path;
use std::{fs, io};

impl Workspace {
    /// Checks and syncs a successful attempt's output. The error is the verdict to give instead of
    /// success.
    pub(super) fn finish_output(
        &self,
        mut replied: Option<String>,
        keeps_checkpoint: bool,
        notes: &Notes,
    ) -> Result<OutputSummary, Verdict> {
        let (work, paths) = (&*self.work, &self.paths);
        previous::check(work, paths).map_err(Verdict::Failed)?;
        let has_checkpoint = work.spec.options.saving.resumes() && tree::is_used(&paths.checkpoint);
        let keeps_checkpoint = keeps_checkpoint && has_checkpoint;
        let is_required = work.spec.options.outputs.require.contains(&"result.json".into());
        if let Some(json) =
            replied.take_if(|json| is_required || json.len() as u64 > LARGEST_RESULT)
        {
            fs::write(paths.output.join("result.json"), json).map_err(unsaved)?;
        }
        let stands_in = has_checkpoint && !keeps_checkpoint && !tree::is_used(&paths.output);
        let result = if stands_in { &paths.checkpoint } else { &paths.output };
        for required in &work.spec.options.outputs.require {
            let file = paths.values(work).expand(required);
            // A name that all tasks share proves nothing outside the output folder.
            let is_beside =
                file != *required && work.spec.recipe.folder.path().join(file.path()).exists();
            let in_checkpoint = file.path().strip_prefix("checkpoint");
            let is_kept = keeps_checkpoint
                && in_checkpoint.is_ok_and(|it| paths.checkpoint.join(it).exists());
            if !(result.join(file.path()).exists() || is_beside || is_kept) {
                return Err(Verdict::Failed(Failure::MissingOutput(required.to_string())));
            }
        }
        match makes::secure(work, paths) {
            Err(Failure::MissingOutput(_)) if notes.has_successor => {}
            secured => secured.map_err(Verdict::Failed)?,
        }
        makes::note_finished(&self.shared.pool, work, paths).map_err(unsaved)?;
        let kept_checkpoint = keeps_checkpoint.then(|| name_for_checkpoint(&paths.output));
        let kept_checkpoint =
            kept_checkpoint.transpose().map_err(unsaved)?.or(stands_in.then(String::new));
        // This fails unless the folder is empty, so a silent task needs no listing.
        match (!keeps_checkpoint).then(|| if_present(fs::remove_dir(&paths.output))) {
            Some(Ok(Some(()))) if !stands_in => {
                return Ok(OutputSummary { result: replied.map(Ok), ..OutputSummary::default() });
            }
            Some(Ok(None)) => return Err(Verdict::Failed(Failure::output_deleted())),
            _ => {}
        }
        self.point_to_the_result(&result.join("result.json"), kept_checkpoint.as_deref())
            .map_err(unsaved)?;
        let extent = self.make_ready(kept_checkpoint.as_deref()).map_err(unsaved)?;
        if has_checkpoint && kept_checkpoint.is_none() {
            self.prepare_to_keep(&paths.checkpoint);
        }
        files::sync(&self.shared.pool.work()).map_err(unsaved)?;
        // A bad `result.json` does not undo an hour's work: the file is published like any other.
        let replied = replied.map(|json| {
            String::from_utf8_lossy(
                &self.with_final_paths(json.as_bytes(), kept_checkpoint.as_deref()),
            )
            .into_owned()
        });
        let result = replied.map(Ok).or_else(|| read_result(result));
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

    fn with_final_paths<'a>(&self, json: &'a [u8], kept_checkpoint: Option<&str>) -> Cow<'a, [u8]> {
        let (pool, assignment, batch) =
            (&self.shared.pool, &self.work.assignment, &self.work.spec.name);
        let (task, within) = (assignment.attempt.task, |path: &Path| {
            path.strip_prefix(pool.root()).unwrap_or(path).display().to_string()
        });
        let result = pool.result(batch, task.number);
        let checkpoint = match kept_checkpoint {
            Some(name) => result.join(name),
            None => pool.kept(batch, task.number, Kept::Checkpoint, assignment.folders.current),
        };
        with_final_paths(json, task, &within(&result), &within(&checkpoint))
    }

    /// Makes the paths in this JSON file lead to where the attempt's folders are about to go.
    fn point_to_the_result(&self, file: &Path, kept_checkpoint: Option<&str>) -> io::Result<()> {
        let Some(about) =
            fs::metadata(file).ok().filter(|it| it.is_file() && it.len() <= LARGEST_RESULT)
        else {
            return Ok(());
        };
        let json = fs::read(file).unwrap_or_default();
        if let Cow::Owned(mended) = self.with_final_paths(&json, kept_checkpoint)
            && mended != json
        {
            files::permit(file, &about, 0o200)?;
            fs::write(file, mended)?;
        }
        Ok(())
    }

    /// Mends, protects and syncs what is to be published, and returns its size.
    fn make_ready(&self, kept_checkpoint: Option<&str>) -> io::Result<FolderSize> {
        let (output, checkpoint) = (&*self.paths.output, &*self.paths.checkpoint);
        let (mut kept, mut left_behind) =
            (vec![(output, Path::new(""))], vec![&*self.shared.node_scratch]);
        match kept_checkpoint {
            Some("") => kept[0].0 = checkpoint,
            Some(name) => kept.push((checkpoint, name.as_ref())),
            None => left_behind.push(checkpoint),
        }
        // If this attempt is not accepted after all, one that resumes must be able to write.
        secure(&Publication { kept, left_behind }, !self.work.spec.options.saving.resumes())
    }

    /// Mends and syncs a folder that is to go to `kept/`, as far as that is possible.
    pub(super) fn prepare_to_keep(&self, folder: &Path) {
        let left_behind = vec![&*self.shared.node_scratch];
        let _ = secure(&Publication { kept: vec![(folder, "".as_ref())], left_behind }, false);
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

fn secure(publication: &Publication, protects: bool) -> io::Result<FolderSize> {
    let mut all = Vec::new();
    for (folder, _) in &publication.kept {
        let mut entries = tree::walk(folder)?;
        if publication.mend(&entries)? {
            entries = tree::walk(folder)?;
        }
        if protects {
            tree::protect(&entries);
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
