//! The folders that a command finds ready. A keeper may wait for a file system, which spares the
//! worker a thread.

use crate::machine::Status;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

#[derive(Serialize, Deserialize)]
pub(crate) struct Folders {
    pub scratch: Text,
    pub output: Text,
}

/// Passes an unused scratch folder on: renaming it costs far less than deleting and making one.
#[derive(Default)]
pub struct Maker {
    unused: Option<PathBuf>,
}

impl Maker {
    pub fn make(&mut self, Folders { scratch, output }: &Folders) -> Result<(), Status> {
        if self.unused.as_ref().is_some_and(|it| fs::rename(it, scratch.path()).is_ok()) {
            self.unused = None;
        } else {
            fs::create_dir_all(scratch.path()).map_err(Status::of_folders)?;
        }
        fs::create_dir_all(output.path()).map_err(Status::of_folders)
    }

    pub fn take_back(&mut self, folders: &Folders) {
        let scratch = folders.scratch.path();
        let is_usable = |it: fs::Metadata| it.is_dir() && it.permissions().mode() & 0o700 == 0o700;
        if fs::symlink_metadata(scratch).is_ok_and(is_usable)
            && fs::read_dir(scratch).is_ok_and(|mut entries| entries.next().is_none())
        {
            let aside = scratch.with_file_name(format!("unused.{}", std::process::id()));
            self.unused = fs::rename(scratch, &aside).ok().map(|()| aside);
        }
    }
}

impl Drop for Maker {
    fn drop(&mut self) {
        let _ = self.unused.as_ref().map(fs::remove_dir);
    }
}
