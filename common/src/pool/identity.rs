//! `private/pool.json`, and telling a copy of a pool from the pool itself.

use crate::fresh;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub(super) format: u32,
    #[serde(default)]
    pub(super) id: String,
    /// Where the pool's last coordinator found it. Pools before format 4 do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) home: Option<Location>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Location {
    path: String,
    /// The inode of `private/`. Every host and path shows the same one, and a rename keeps it.
    inode: u64,
}

impl Location {
    pub fn of(root: &Path, private: &Path) -> io::Result<Self> {
        Ok(Self { path: root.to_string_lossy().into_owned(), inode: fs::metadata(private)?.ino() })
    }

    /// An id that every command finds alike, without writing anything.
    pub fn id_after(&self, former: &str) -> String {
        format!("{:08x}", crc32fast::hash(format!("{former} {}", self.inode).as_bytes()))
    }
}

impl Identity {
    pub(super) fn file(root: &Path) -> PathBuf {
        root.join("private/pool.json")
    }

    pub(super) fn read(root: &Path) -> io::Result<Self> {
        let file = Self::file(root);
        Ok(serde_json::from_slice(&fresh::retrying(&file, || fs::read(&file))?)?)
    }

    /// Whether a coordinator that states `other` serves this very folder.
    pub(super) fn is_served_by(&self, other: &Self) -> bool {
        let homes = self.home.as_ref().zip(other.home.as_ref());
        self.id == other.id && homes.is_none_or(|(a, b)| a.inode == b.inode || a.path == b.path)
    }

    /// Whether the folder at `root`, in which this identity was found, is a copy of the pool that
    /// it names. The folder at the recorded path is always the pool itself, even if a backup put it
    /// there.
    pub(super) fn is_in_a_copy(&self, root: &Path, here: &Location) -> bool {
        let home =
            self.home.clone().or_else(|| Some(Location { path: logged_path(root)?, ..*here }));
        let Some(home) = home.filter(|home| home.path != here.path) else {
            return false;
        };
        let recorded = Path::new(&home.path);
        fresh::ways_to([&*recorded.join("private")]);
        if Self::read(recorded).is_ok_and(|other| other.id == self.id) {
            // Two mounts of one file system differ in their device numbers, so those say nothing.
            let mark = |root| {
                let about = File::open(Self::file(root)).and_then(|it| it.metadata()).ok()?;
                Some((about.ino(), about.ctime(), about.ctime_nsec()))
            };
            fresh::folder(&root.join("private"));
            return mark(recorded) != mark(root);
        }
        // Only a move to another file system gives new inodes.
        let device = |path: &Path| path.ancestors().find_map(|it| Some(it.metadata().ok()?.dev()));
        home.inode != here.inode && device(recorded) == device(root)
    }
}

/// Before format 4, only its coordinators' log says where a pool was served.
fn logged_path(root: &Path) -> Option<String> {
    let log = fs::read(root.join("coordinator.log")).ok()?;
    let log = String::from_utf8_lossy(&log);
    let line = log.rsplit_once(" INFO coordinating ")?.1.lines().next()?;
    Some(line.rsplit_once(" at ")?.0.to_owned())
}
