//! An attempt's scratch and output folders: making them, and passing untouched ones on.

use super::Paths;
use nix::libc::{O_DIRECTORY, O_NOFOLLOW};
use parking_lot::Mutex;
use rustix::fs::RawDir;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A folder's identity, permissions and last change. Renaming alters none of them.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp(u64, u32, u32, i64, i64);

/// The two folders as they were made, for a command with this umask.
#[derive(Clone, Copy)]
pub struct Stamps {
    pub scratch: Stamp,
    pub output: Stamp,
    pub umask: u32,
}

/// Decides who gets an attempt's folders: its own seal, or the next attempt.
#[derive(Default)]
pub struct OwnFolders {
    /// The folders' stamps, locked while the folders are renamed. `None` once the seal or the next
    /// attempt has the folders.
    stamps: Mutex<Option<Stamps>>,
    /// Whether the next attempt has the folders. It is kept apart from `stamps`, so that it can be
    /// read while a rename hangs.
    are_handed_over: AtomicBool,
}

/// Why folders were not handed over.
pub enum NotHandedOver {
    HasOutput,
    Otherwise,
}

impl OwnFolders {
    pub fn own(&self, stamps: Stamps) {
        *self.stamps.lock() = Some(stamps);
    }

    pub fn are_handed_over(&self) -> bool {
        self.are_handed_over.load(SeqCst)
    }

    /// Keeps the folders from the next attempt. False if it has them already.
    pub fn keep(&self) -> bool {
        *self.stamps.lock() = None;
        !self.are_handed_over()
    }

    pub fn is_output_untouched(&self, paths: &Paths) -> bool {
        self.stamps.lock().is_some_and(|it| is_untouched(&paths.output, it.output))
    }

    /// Renames the folders for a command with this `umask`, if they are just as they were made.
    pub fn hand_over(&self, from: &Paths, to: &Paths, umask: u32) -> Result<Stamps, NotHandedOver> {
        let mut own = self.stamps.lock();
        let stamps = own.take().filter(|it| it.umask == umask).ok_or(NotHandedOver::Otherwise)?;
        if !is_untouched(&from.output, stamps.output) {
            return Err(NotHandedOver::HasOutput);
        }
        // The scratch folder goes first, as a seal can do without that one.
        let is_moved = is_untouched(&from.scratch, stamps.scratch)
            && fs::rename(&from.scratch, &to.scratch).is_ok()
            && fs::rename(&from.output, &to.output).is_ok();
        self.are_handed_over.store(is_moved, SeqCst);
        is_moved.then_some(stamps).ok_or(NotHandedOver::Otherwise)
    }
}

/// Makes a folder, unless it is there, as a process with the `wanted` umask would.
pub fn make(path: &Path, own: u32, wanted: u32) -> io::Result<Stamp> {
    let is_new = match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => false,
        made => made.or_else(|_| fs::create_dir_all(path)).map(|()| true)?,
    };
    let about = fs::metadata(path)?;
    // Below a default ACL, no umask counts.
    if is_new && own != wanted && about.mode() & 0o777 == 0o777 & !own {
        let mode = about.mode() & !0o777 | 0o777 & !wanted;
        // Some file systems have no permissions to set.
        let _ = fs::set_permissions(path, Permissions::from_mode(mode));
        return Ok(stamp(&fs::metadata(path)?));
    }
    Ok(stamp(&about))
}

/// Whether the folder is empty and just as it was made. Times alone are too coarse to show that,
/// and only a fresh opening shows what another host has written.
fn is_untouched(path: &Path, made: Stamp) -> bool {
    let mut options = fs::File::options();
    options.read(true).custom_flags(O_DIRECTORY | O_NOFOLLOW);
    let Ok(folder) = options.open(path) else { return false };
    let mut buffer = [std::mem::MaybeUninit::uninit(); 512];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = entries.next() {
        if !entry.is_ok_and(|entry| [c".", c".."].contains(&entry.file_name())) {
            return false;
        }
    }
    folder.metadata().is_ok_and(|about| stamp(&about) == made)
}

fn stamp(about: &fs::Metadata) -> Stamp {
    Stamp(about.ino(), about.mode(), about.gid(), about.mtime(), about.mtime_nsec())
}
