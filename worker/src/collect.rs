//! After an attempt: making what is kept durable, and deleting the rest.

use crate::launch::{Node, Paths};
use crate::machine::{Job, Remains};
use crate::room;
use scavenge_common::files::{self, if_present};
use scavenge_common::inbox;
use scavenge_common::protocol::worker::Findings;
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use sha2::{Digest, Sha256};
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const LARGEST_RESULT: u64 = 1 << 20;
/// Larger files count as changed when their size or time has.
const LARGEST_COMPARED: u64 = 4 << 20;

/// Whether [`without_folders`] will do, in place of [`collect`].
pub fn needs_no_file(remains: &Remains) -> bool {
    remains.has_no_folders && room::was_seen_lately()
}

pub fn without_folders(verdict: &Verdict, remains: Remains) -> Findings {
    let result = remains.result.filter(|_| *verdict == Verdict::Done).map(Ok);
    Findings { result, ..Findings::default() }
}

pub fn collect(node: &Node, job: &Job, verdict: Verdict, remains: Remains) -> (Verdict, Findings) {
    if remains.has_no_folders {
        let is_cut_short = verdict == Verdict::Done && room::may_be_cut_short(&node.pool, None);
        let verdict = if is_cut_short { Verdict::DiskFull } else { verdict };
        let findings = without_folders(&verdict, remains);
        return (verdict, findings);
    }
    let paths = node.paths(job);
    let mut submissions = Vec::new();
    if if_present(fs::remove_dir(&paths.scratch)).is_err() {
        submissions = inbox::unread_from_task(&node.pool, &paths.scratch);
        let _ = files::remove_tree(&paths.scratch);
    }
    let (verdict, findings) = keep_or_delete(node, job, &paths, verdict, remains.result);
    (verdict, Findings { submissions, ..findings })
}

/// `replied` is the result that a warm process returned.
fn keep_or_delete(
    node: &Node,
    job: &Job,
    paths: &Paths,
    mut verdict: Verdict,
    replied: Option<String>,
) -> (Verdict, Findings) {
    if !job.leads() {
        // It may have saved a shard of the checkpoint.
        let _ = job.spec.limits.resumes().then(|| sync_tree(&paths.checkpoint));
        return (verdict, Findings::default());
    }
    if verdict == Verdict::Done {
        match finish_output(node, job, paths, replied) {
            Ok(findings) => return (verdict, findings),
            Err(_) if node.pool.is_full() => verdict = Verdict::DiskFull,
            Err(instead) => verdict = instead,
        }
    }
    let mut findings = Findings::default();
    if !job.spec.limits.resumes() {
        let _ = files::remove_tree(&paths.output);
    } else if verdict != Verdict::Unstarted {
        let synced = sync_tree(&paths.checkpoint).and_then(|_| sync_tree(&paths.output));
        if synced.is_err_and(|error| files::means_full(&error)) {
            verdict = Verdict::DiskFull;
        }
        let is_used = |folder| fs::read_dir(folder).is_ok_and(|mut it| it.next().is_some());
        findings.has_saved = is_used(&paths.checkpoint) || is_used(&paths.output);
        if let Verdict::Evicted(_) | Verdict::Failed(_) = verdict {
            let saves = walk(&paths.checkpoint).unwrap_or_default().into_iter();
            let newest = saves.filter_map(|(_, about)| about.modified().ok()).max();
            findings.unsaved = newest.map(|time| time.elapsed().unwrap_or_default());
        }
        let must_progress = matches!(
            verdict,
            Verdict::NextRound | Verdict::Sliced | Verdict::Evicted(Eviction::TimeLimit)
        );
        // A gang's verdict may be another member's.
        if must_progress || job.assignment.gang.is_some() {
            findings.checkpoint = Some(fingerprint(paths));
        }
    }
    (verdict, findings)
}

/// The error is the verdict to give instead.
fn finish_output(
    node: &Node,
    job: &Job,
    paths: &Paths,
    mut replied: Option<String>,
) -> Result<Findings, Verdict> {
    let is_required = job.spec.limits.require.contains(&"result.json".into());
    if let Some(json) = replied.take_if(|json| is_required || json.len() as u64 > LARGEST_RESULT) {
        fs::write(paths.output.join("result.json"), json).map_err(unsaved)?;
    }
    for required in &job.spec.limits.require {
        let file = paths.values(job).expand(required);
        // A name that all tasks share proves nothing outside the output folder.
        let is_beside =
            file != *required && job.spec.recipe.folder.path().join(file.path()).exists();
        if !paths.output.join(file.path()).exists() && !is_beside {
            return Err(Verdict::Failed(Failure::MissingOutput(required.to_string())));
        }
    }
    // This fails unless the folder is empty, so a silent task needs no listing.
    let is_silent = if_present(fs::remove_dir(&paths.output)).is_ok();
    if room::may_be_cut_short(&node.pool, Some(&*paths.output).filter(|_| !is_silent)) {
        return Err(Verdict::DiskFull);
    } else if is_silent {
        return Ok(Findings { result: replied.map(Ok), ..Findings::default() });
    }
    let output_bytes = sync_tree(&paths.output).map_err(unsaved)?;
    files::sync(&node.pool.work()).map_err(unsaved)?;
    let result = replied.map(Ok).or_else(|| read_result(&paths.output.join("result.json")));
    Ok(Findings { has_output: true, result, output_bytes, ..Findings::default() })
}

fn unsaved(error: io::Error) -> Verdict {
    match files::means_full(&error) {
        true => Verdict::DiskFull,
        false => Verdict::Failed(Failure::UnreadableOutput(error.to_string())),
    }
}

/// A bad `result.json` does not undo an hour's work: the file is published like any other.
fn read_result(path: &Path) -> Option<Result<String, String>> {
    let about = fs::metadata(path).ok()?;
    let read = || {
        if !about.is_file() || about.len() > LARGEST_RESULT {
            return Err("is not a file of at most 1 MiB".to_owned());
        }
        let text = fs::read_to_string(path).map_err(|error| format!("cannot be read: {error}"))?;
        let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("is not valid JSON: {error}"))?;
        Ok(json.to_string())
    };
    Some(read().map_err(|cause| format!("result.json {cause}")))
}

/// Everything below `folder`, in a fixed order. Links are not followed.
fn walk(folder: &Path) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
    let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let about = entry.metadata()?;
            folders.extend(about.is_dir().then(|| entry.path()));
            found.push((entry.path(), about));
        }
    }
    found.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(found)
}

/// Returns the size of its files.
fn sync_tree(folder: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for (path, about) in walk(folder)?.into_iter().filter(|(_, it)| it.is_file() || it.is_dir()) {
        files::sync(&path)?;
        bytes += about.len();
    }
    files::sync(folder).map(|()| bytes)
}

/// Of the checkpoint or, for a task that keeps its state there, of the output.
fn fingerprint(paths: &Paths) -> u64 {
    let listed = [&paths.checkpoint, &paths.output].map(|it| (it, walk(it).unwrap_or_default()));
    let mut digest = Sha256::new();
    if let Some((folder, entries)) = listed.into_iter().find(|(_, entries)| !entries.is_empty()) {
        for (path, about) in entries {
            digest.update(path.strip_prefix(folder).unwrap_or(&path).as_os_str().as_bytes());
            let mut content = Vec::new();
            if about.is_file() && about.len() <= LARGEST_COMPARED {
                let _ = fs::File::open(path).and_then(|mut file| file.read_to_end(&mut content));
            } else if !about.is_dir() {
                content =
                    format!("{} {} {}", about.len(), about.mtime(), about.mtime_nsec()).into();
            }
            digest.update(content);
        }
    }
    digest.finalize().iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
