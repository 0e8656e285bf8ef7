//! The images of a task whose processes are saved: choosing one to go on from, and what becomes of
//! them when an attempt ends.
//!
//! A task has at most two. An attempt gets its files from an image or starts with none, so what the
//! attempt before it has left in its folders is never used.

mod changes;
mod file;
mod in_place;
mod save;

pub use file::{Fit, Manifest};
pub use save::Digests;

use super::{Workspace, folders, links};
use crate::archive;
use file::Reader;
use scavenge_common::ids::AttemptId;
use scavenge_common::pool::{Stream, images};
use scavenge_common::protocol::worker::OutputSummary;
use scavenge_common::receipt::Comparison;
use scavenge_common::text::Text;
use scavenge_common::verdict::{Eviction, Failure, Repeat, Verdict};
use scavenge_common::{files, fresh, tree};
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The packs in a dump's folder.
const OUTPUT: &str = "output";
const IN_PLACE: &str = "in-place";
/// The file beside the images that has a byte for each failed restore or broken save in a row.
const SETBACKS: &str = "setbacks";
const MOST_SETBACKS: u64 = 6;
/// The file that says that a failure after a restore has been forgiven.
const STARTED_OVER: &str = "started-over";

/// How an attempt starts.
#[derive(Default)]
pub struct Start {
    /// The image that has been unpacked for it.
    pub manifest: Option<Manifest>,
    /// The work in newer images, which were of no use.
    pub forfeited: Duration,
    pub notes: Vec<String>,
    /// Whether saving has gone wrong so often that the task is better off without.
    pub is_given_up: bool,
}

/// What sealing must know of a restore.
pub struct Restored {
    image: PathBuf,
    /// Where the task sees its output folder.
    output: Text,
    pub created: Vec<Text>,
}

impl Workspace {
    fn images(&self) -> PathBuf {
        self.shared
            .pool
            .images(self.work.assignment.attempt.task, self.work.assignment.folders.current)
    }

    /// The log of changes in place, and the folder that the library leaves out of it.
    pub fn change_log_paths(&self) -> [Text; 2] {
        [self.change_log().0.into(), self.shared.pool.work().into()]
    }

    /// Makes the task's files those of its newest image that can be restored on a node that `fit`s, and
    /// unpacks that into `folder`. With no such image, it clears them. This blocks.
    pub fn take_up(
        &self,
        fit: Option<&Fit>,
        folder: &Path,
        umask: u32,
        is_abandoned: &dyn Fn() -> bool,
    ) -> io::Result<Start> {
        let (images, mut start) = (self.inherit_images()?, Start::default());
        let mut furthest = Duration::ZERO;
        for (_, image) in images::list(&images).into_iter().rev() {
            let restored = Reader::open(&image, is_abandoned).and_then(|(manifest, reader)| {
                furthest = furthest.max(manifest.ran);
                check(&manifest, fit)?;
                reader.unpack(folder)?;
                self.roll_back(Some((&manifest.in_place, &folder.join(IN_PLACE))))
                    .map(|()| manifest)
            });
            match restored {
                _ if is_abandoned() => return Err(ErrorKind::Interrupted.into()),
                Ok(manifest) => {
                    self.restore_folders(&manifest, folder, umask)?;
                    let (output, created) =
                        (manifest.output.clone(), manifest.in_place.created.clone());
                    self.notes.lock().restored = Some(Restored { image, output, created });
                    start.forfeited = furthest.saturating_sub(manifest.ran);
                    return Ok(Start { manifest: Some(manifest), ..start });
                }
                Err(error) => {
                    let is_damaged =
                        matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof);
                    let cause =
                        if is_damaged { "it is damaged".to_owned() } else { error.to_string() };
                    start.notes.push(format!("an image was not restored: {cause}"));
                    files::if_present(fs::remove_file(image))?;
                }
            }
        }
        self.roll_back(None)?;
        tree::remove(folder).and_then(|()| tree::remove(&self.paths.output))?;
        self.notes.lock().found_no_save = true;
        let is_given_up =
            images.join(SETBACKS).metadata().is_ok_and(|it| it.len() >= MOST_SETBACKS);
        Ok(Start { forfeited: furthest, is_given_up, ..start })
    }

    /// Takes the images of an attempt that was given up for lost. If it lives, it can add no more.
    fn inherit_images(&self) -> io::Result<PathBuf> {
        let (pool, task, folders) =
            (&self.shared.pool, self.work.assignment.attempt.task, self.work.assignment.folders);
        let own = self.images();
        fs::create_dir_all(pool.work())?;
        for generation in (folders.oldest..folders.current).rev() {
            if !fresh::exists(&own)? {
                files::if_present(fs::rename(pool.images(task, generation), &own))?;
            }
            let _ = pool.discard(task, generation);
        }
        files::make_private_folder(&own)?;
        self.change_log().0.parent().into_iter().try_for_each(fs::create_dir_all)?;
        let drafts = fresh::names(&own)?
            .into_iter()
            .map(|it| own.join(it))
            .filter(|it| files::is_a_sibling(it));
        drafts.for_each(|it| _ = fs::remove_file(it));
        Ok(own)
    }

    fn restore_folders(&self, manifest: &Manifest, folder: &Path, umask: u32) -> io::Result<()> {
        let (task, generation) =
            (self.work.assignment.attempt.task, self.work.assignment.folders.current);
        tree::remove(&self.paths.output)?;
        for output in [&self.paths.output, manifest.output.path()] {
            folders::make(output, self.shared.umask, umask)?;
        }
        archive::unpack(
            &mut BufReader::new(File::open(folder.join(OUTPUT))?),
            &self.paths.output,
            |_| true,
        )?;
        files::write_whole(
            &self.shared.pool.receipt_of_saves(task, generation),
            manifest.receipt.bytes(),
        )
    }

    /// Deletes the logs from this attempt on, as a restored task has printed them again up to its save.
    pub fn drop_logs_since(&self, first: u32) {
        let (own, batch) = (self.work.assignment.attempt, &self.work.spec.name);
        fresh::ways_to([&*self.shared.pool.logs(batch)]);
        for (number, stream) in
            (first..own.number).flat_map(|it| [(it, Stream::Out), (it, Stream::Err)])
        {
            let _ =
                fs::remove_file(self.shared.pool.log(batch, AttemptId { number, ..own }, stream));
        }
    }

    /// Mends the links that a restored task has made to where it saw its output folder.
    pub(super) fn follow_output(&self, restored: Option<&Restored>) {
        if let Some(seen) =
            restored.map(|it| it.output.path()).filter(|it| *it != self.paths.output)
        {
            links::follow_copy(&self.paths.output, &[(seen.to_owned(), &self.paths.output)]);
        }
    }

    /// Keeps those images that the next attempt should go on from. A first failure after a restore
    /// becomes a start from nothing, which is no fault of the task's.
    pub(super) fn seal_images(
        &self,
        restored: Option<Restored>,
        is_short_of_memory: bool,
        verdict: &mut Verdict,
        summary: &mut OutputSummary,
    ) {
        let folder = self.images();
        let is_its_own = |it: &Failure| {
            is_short_of_memory || matches!(it, Failure::TimedOut(_) | Failure::CancelledItself)
        };
        if let Verdict::Failed(failure) = verdict
            && restored.is_some()
            && !is_its_own(failure)
            && File::create_new(folder.join(STARTED_OVER)).is_ok()
        {
            *verdict = Verdict::Repeat(Repeat::FailedAfterRestore(failure.clone().into()));
        }
        let setbacks = match verdict {
            Verdict::Repeat(Repeat::Unrestored(_) | Repeat::SaveBroke(_)) => Some(1),
            Verdict::Repeat(Repeat::RealStep) => Some(MOST_SETBACKS),
            _ => None,
        };
        if let Some(more) = setbacks {
            let count = File::options().append(true).create(true).open(folder.join(SETBACKS));
            let _ = count.and_then(|it| it.set_len(it.metadata()?.len() + more));
        }
        let is_useless = |image: &Path| match verdict {
            Verdict::Repeat(Repeat::Unrestored(_)) => {
                restored.as_ref().is_some_and(|it| it.image == image)
            }
            Verdict::Repeat(Repeat::SaveBroke(_))
            | Verdict::Evicted(_)
            | Verdict::Sliced
            | Verdict::DiskFull
            | Verdict::Unstarted => false,
            _ => true,
        };
        let (useless, kept): (Vec<_>, Vec<_>) =
            images::list(&folder).into_iter().partition(|it| is_useless(&it.1));
        useless.iter().for_each(|it| _ = fs::remove_file(&it.1));
        if *verdict == Verdict::Done {
            let _ = self.change_log().note_success();
            return;
        }
        let may_be_the_last =
            matches!(verdict, Verdict::Failed(_) | Verdict::Evicted(Eviction::Recalled));
        if !may_be_the_last && *verdict != Verdict::Unstarted {
            self.discard();
        }
        summary.has_saved = !kept.is_empty() || tree::is_used(&self.paths.output);
        let furthest = kept.last().and_then(|it| Reader::open(&it.1, &|| false).ok());
        summary.checkpoint = Some(furthest.map_or(0, |it| it.0.ran.as_millis() as u64));
    }
}

/// Fails unless an image can be restored here, as far as its manifest says.
fn check(manifest: &Manifest, here: Option<&Fit>) -> io::Result<()> {
    let there = &manifest.fit;
    let misfit = match here {
        None => Some("this node restores nothing"),
        Some(here) if here.cpu != there.cpu => Some("it was made on another kind of CPU"),
        Some(here) if here.criu != there.criu => Some("it was made by another version of CRIU"),
        Some(here) if here.gpus != there.gpus && manifest.dump.uses_a_gpu() => {
            Some("it was made on another kind of GPU, or with another driver")
        }
        Some(_) => None,
    };
    misfit.map_or(Ok(()), |it| Err(io::Error::other(it)))?;
    let is_changed = |it: &&scavenge_common::receipt::Read| {
        !matches!(it.compare(it.path.path()), Comparison::Same | Comparison::Touched(_))
    };
    let changed = manifest.open.iter().find(is_changed);
    changed.map_or(Ok(()), |it| {
        Err(io::Error::other(format!("{}, which the task had open, has changed", it.path)))
    })
}
