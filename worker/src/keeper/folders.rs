//! The folders that a command finds ready. A keeper may wait for a file system, which spares the
//! worker a thread.

use crate::lack::Lookout;
use crate::machine::{CONTINUE, Exit, Status};
use nix::libc::{O_DIRECTORY, O_NOFOLLOW};
use nix::sys::stat::{Mode, umask};
use rustix::fs::RawDir;
use scavenge_common::output::LARGEST_RESULT;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use scavenge_common::verdict::Failure;
use serde::{Deserialize, Serialize};
use std::fs;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant};

/// Beside a longer task, making folders costs nothing.
const LONGEST_TASK: Duration = seconds(1);
/// Less than any verdict takes to settle, so that a kill leaves no folder of a task that is done.
const KEEPING_TIME: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub(crate) struct Folders {
    pub scratch: Text,
    pub output: Text,
    /// Where the pool keeps the outputs of all attempts.
    pub work: Text,
    /// Whether nothing will look for them afterwards, if the command leaves them untouched.
    pub are_disposable: bool,
}

/// Passes untouched folders on to the next command: renaming one costs far less than deleting it
/// and making another.
#[derive(Default)]
pub struct Maker {
    untouched: Option<([Folder; 2], Instant)>,
    umask: Option<u32>,
    lookout: Lookout,
}

struct Folder {
    path: Text,
    made: Stamp,
}

/// A folder's identity, permissions and last change. Renaming alters none of them.
type Stamp = (u64, u32, u32, i64, i64);

impl Maker {
    /// For the folders and logs that this keeper makes from now on, and for its commands.
    pub fn set_umask(&mut self, mask: Option<u32>) {
        if let Some(bits) = mask
            && mask != self.umask
        {
            self.remove();
            umask(Mode::from_bits_truncate(bits));
            self.umask = mask;
        }
    }

    pub fn around(&mut self, folders: Option<Folders>, run: impl FnOnce() -> Exit) -> Exit {
        let Some(Folders { scratch, output, work, are_disposable }) = folders else {
            self.remove();
            return run();
        };
        // Folders that are not disposable may be there already, and hold something.
        if !are_disposable {
            self.remove();
        }
        let [old_scratch, old_output] =
            self.untouched.take().map_or([None, None], |it| it.0.map(Some));
        let made = match (Folder::make(scratch, old_scratch), Folder::make(output, old_output)) {
            (Ok(scratch), Ok(output)) => [scratch, output],
            (Err(status), _) | (_, Err(status)) => return status.into(),
        };
        let started = Instant::now();
        let mut exit = run();
        let output = made[1].path.path();
        let is_silent = are_disposable
            && exit.status == Status::Code(0)
            && started.elapsed() <= LONGEST_TASK
            && made[1].is_untouched();
        exit.remains.lack = self.lookout.lack_after(work.path(), is_silent);
        exit.remains.has_no_folders = is_silent
            && exit.remains.lack.is_none()
            && exit.remains.result.as_ref().is_none_or(|json| json.len() as u64 <= LARGEST_RESULT)
            && made[0].is_untouched();
        if exit.remains.has_no_folders {
            self.untouched = Some((made, Instant::now() + KEEPING_TIME));
        } else if matches!(exit.status, Status::Code(0 | CONTINUE))
            && output.symlink_metadata().is_err()
        {
            exit.status = Status::Failed(Failure::output_deleted());
        }
        exit
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.untouched.as_ref().map(|(_, deadline)| *deadline)
    }

    pub fn remove_if_due(&mut self) {
        if self.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            self.remove();
        }
    }

    pub fn remove(&mut self) {
        for folder in self.untouched.take().into_iter().flat_map(|(folders, _)| folders) {
            let _ = fs::remove_dir(folder.path.path());
        }
    }
}

impl Folder {
    fn make(path: Text, old: Option<Self>) -> Result<Self, Status> {
        if let Some(old) = old {
            if fs::rename(old.path.path(), path.path()).is_ok() {
                return Ok(Self { path, ..old });
            }
            let _ = fs::remove_dir(old.path.path());
        }
        let made = fs::create_dir_all(path.path()).and_then(|()| fs::metadata(path.path()));
        Ok(Self { path, made: stamp(&made.map_err(Status::of_folders)?) })
    }

    /// Times are too coarse to show this alone. And only a fresh opening shows what another host
    /// has written.
    fn is_untouched(&self) -> bool {
        let mut options = fs::File::options();
        options.read(true).custom_flags(O_DIRECTORY | O_NOFOLLOW);
        let Ok(folder) = options.open(self.path.path()) else { return false };
        let mut buffer = [std::mem::MaybeUninit::uninit(); 512];
        let mut entries = RawDir::new(&folder, &mut buffer);
        while let Some(entry) = entries.next() {
            if !entry.is_ok_and(|entry| [c".", c".."].contains(&entry.file_name())) {
                return false;
            }
        }
        folder.metadata().is_ok_and(|about| stamp(&about) == self.made)
    }
}

fn stamp(about: &fs::Metadata) -> Stamp {
    (about.ino(), about.mode(), about.gid(), about.mtime(), about.mtime_nsec())
}
