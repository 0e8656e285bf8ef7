//! After an attempt: making what is kept durable, and deleting the rest.

pub mod links;
pub mod saves;
mod syncing;

use crate::launch::{Node, Paths};
use crate::machine::{Remains, Work};
use crate::made;
use crate::room::Room;
use links::Publication;
use scavenge_common::files::{self, if_present};
use scavenge_common::inbox;
use scavenge_common::output::{Extent, LARGEST_RESULT, read_result};
use scavenge_common::protocol::worker::Findings;
use scavenge_common::tree;
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use std::fs;
use std::io;
use std::path::Path;

/// A task that leaves this file in its scratch folder is not retried.
const NO_RETRY: &str = ".no-retry";

/// In place of [`collect`], for an attempt that has no folders left. It touches no file.
pub fn without_folders(verdict: &Verdict, remains: Remains) -> Findings {
    let result = if *verdict == Verdict::Done { remains.result.map(Ok) } else { None };
    let shortage = remains.shortage.filter(|_| may_come_of_a_shortage(verdict));
    Findings { result, shortage, peak_memory: remains.peak_memory, ..Findings::default() }
}

/// Whatever else ended it first is the cause.
fn may_come_of_a_shortage(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Failed(it) if !matches!(it, Failure::TimedOut(_)))
}

pub fn collect(
    node: &Node,
    room: &Room,
    work: &Work,
    verdict: Verdict,
    remains: Remains,
) -> (Verdict, Findings) {
    if remains.has_no_folders {
        let findings = without_folders(&verdict, remains);
        return (verdict, findings);
    }
    let paths = node.paths(work);
    let Remains { peak_memory, shortage, mut is_hopeless, .. } = remains;
    let mut submissions = Vec::new();
    if if_present(fs::remove_dir(&paths.scratch)).is_err() {
        submissions = inbox::unread_from_task(&node.pool, &paths.scratch);
        is_hopeless |= paths.scratch.join(NO_RETRY).exists();
        let _ = tree::remove(&paths.scratch);
    }
    let (verdict, findings) = keep_or_delete(node, room, work, &paths, verdict, remains);
    let shortage = shortage.filter(|_| may_come_of_a_shortage(&verdict));
    (verdict, Findings { submissions, peak_memory, shortage, is_hopeless, ..findings })
}

fn keep_or_delete(
    node: &Node,
    room: &Room,
    work: &Work,
    paths: &Paths,
    mut verdict: Verdict,
    remains: Remains,
) -> (Verdict, Findings) {
    if !work.leads() {
        // It may have saved a shard of the checkpoint.
        let _ = work.spec.limits.resumes().then(|| syncing::sync(&paths.checkpoint));
        return (verdict, Findings::default());
    }
    if verdict == Verdict::Done
        && let Some(file) =
            work.assignment.doubts.iter().find_map(|it| it.standing_in(&paths.output))
    {
        let file = paths.output.join(file.path());
        verdict = Verdict::Failed(Failure::CutShort(file.display().to_string()));
    }
    if verdict == Verdict::Done {
        match finish_output(node, work, paths, remains.result, remains.keeps_checkpoint) {
            Ok(findings)
                if findings.has_output
                    && remains.was_brief
                    && room.has_just_used_up_the_quota() =>
            {
                verdict = Verdict::DiskFull;
            }
            Ok(findings) => return (verdict, findings),
            Err(_) if node.pool.is_full() => verdict = Verdict::DiskFull,
            Err(instead) => verdict = instead,
        }
    }
    let mut findings = Findings::default();
    if verdict == Verdict::DiskFull {
        let sizes = [&paths.output, &paths.checkpoint].map(|it| tree::list(it).unwrap_or_default());
        let Extent { files, bytes } = Extent::of(sizes.iter().flatten());
        // A host of empty files fills a disk too.
        findings.output_bytes = bytes.max(files * 4096);
    }
    if !work.spec.limits.resumes() {
        room.let_all_see_a_shortage();
        let _ = tree::remove(&paths.output);
    } else if verdict != Verdict::Unstarted {
        let synced = syncing::sync(&paths.checkpoint).and_then(|_| syncing::sync(&paths.output));
        if synced.is_err_and(|error| files::means_full(&error)) {
            verdict = Verdict::DiskFull;
        }
        findings.has_saved = syncing::is_used(&paths.checkpoint) || syncing::is_used(&paths.output);
        findings.doubts = remains.doubts;
        findings.saved_nothing = remains.inherited == Some(saves::stamp(paths, &work.spec));
        if let Verdict::Evicted(_) | Verdict::Failed(_) = verdict {
            let saves = tree::walk(&paths.checkpoint).unwrap_or_default().into_iter();
            let newest = saves.filter_map(|(_, about)| about.modified().ok()).max();
            findings.unsaved = newest.map(|time| time.elapsed().unwrap_or_default());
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
                verdict == Verdict::NextRound || saves::may_save_in_output(&work.spec);
            findings.checkpoint = Some(saves::fingerprint(paths, output_counts));
        }
    }
    (verdict, findings)
}

/// `replied` is the result that a warm process returned. The error is the verdict to give instead.
fn finish_output(
    node: &Node,
    work: &Work,
    paths: &Paths,
    mut replied: Option<String>,
    keeps_checkpoint: bool,
) -> Result<Findings, Verdict> {
    let keeps_checkpoint = keeps_checkpoint && syncing::is_used(&paths.checkpoint);
    let is_required = work.spec.limits.require.contains(&"result.json".into());
    if let Some(json) = replied.take_if(|json| is_required || json.len() as u64 > LARGEST_RESULT) {
        fs::write(paths.output.join("result.json"), json).map_err(unsaved)?;
    }
    for required in &work.spec.limits.require {
        let file = paths.values(work).expand(required);
        // A name that all tasks share proves nothing outside the output folder.
        let is_beside =
            file != *required && work.spec.recipe.folder.path().join(file.path()).exists();
        let in_checkpoint = file.path().strip_prefix("checkpoint");
        let is_kept =
            keeps_checkpoint && in_checkpoint.is_ok_and(|it| paths.checkpoint.join(it).exists());
        if !(paths.output.join(file.path()).exists() || is_beside || is_kept) {
            return Err(Verdict::Failed(Failure::MissingOutput(required.to_string())));
        }
    }
    for path in made::paths(work) {
        // It may be on another disk than the pool, which is then not the one that is full.
        let unsynced = |error| {
            Verdict::Failed(Failure::UnreadableOutput(format!("{}: {error}", path.display())))
        };
        if !made::secure(&path).map_err(unsynced)? {
            let shown = path.strip_prefix(work.spec.recipe.folder.path()).unwrap_or(&path);
            return Err(Verdict::Failed(Failure::MissingOutput(shown.display().to_string())));
        }
    }
    let kept_checkpoint = keeps_checkpoint.then(|| room_for_checkpoint(&paths.output));
    let kept_checkpoint = kept_checkpoint.transpose().map_err(unsaved)?;
    // This fails unless the folder is empty, so a silent task needs no listing.
    match (!keeps_checkpoint).then(|| if_present(fs::remove_dir(&paths.output))) {
        Some(Ok(Some(()))) => {
            return Ok(Findings { result: replied.map(Ok), ..Findings::default() });
        }
        Some(Ok(None)) => return Err(Verdict::Failed(Failure::output_deleted())),
        _ => {}
    }
    let extent = make_ready(paths, kept_checkpoint.as_deref()).map_err(unsaved)?;
    files::sync(&node.pool.work()).map_err(unsaved)?;
    // A bad `result.json` does not undo an hour's work: the file is published like any other.
    let result = replied.map(Ok).or_else(|| read_result(&paths.output));
    let output_bytes = extent.bytes;
    Ok(Findings {
        has_output: true,
        result,
        output_bytes,
        extent,
        kept_checkpoint,
        ..Findings::default()
    })
}

/// A free name in the output. The coordinator moves the checkpoint there once the result is
/// accepted: until then, another attempt may need it.
fn room_for_checkpoint(output: &Path) -> io::Result<String> {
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
fn make_ready(paths: &Paths, kept_checkpoint: Option<&str>) -> io::Result<Extent> {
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
    Ok(Extent::of(&all))
}

fn unsaved(error: io::Error) -> Verdict {
    match files::means_full(&error) {
        true => Verdict::DiskFull,
        false => Verdict::Failed(Failure::UnreadableOutput(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_for_memory_is_named_even_if_the_task_left_its_folders_untouched() {
        let shortage =
            Some(scavenge_common::verdict::Shortage::Memory { limit: 200, peak: 199, others: 0 });
        let remains = Remains { shortage, has_no_folders: true, ..Remains::default() };
        let killed = Verdict::Failed(Failure::Signal(9));
        assert_eq!(without_folders(&killed, remains).shortage, shortage);
    }
}
