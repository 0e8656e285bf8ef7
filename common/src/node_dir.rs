//! A private folder on this node's own disk.

use crate::process::host_name;
use crate::time::seconds;
use crate::tree;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A folder that is removed when dropped or, after a SIGKILL, by a later [`NodeDir::sweep`].
pub struct NodeDir {
    path: PathBuf,
    /// A lock that is held while the folder is in use. It also keeps systemd's cleaner away.
    _lock: File,
}

impl NodeDir {
    pub fn new() -> io::Result<Self> {
        Self::under(&std::env::temp_dir()).or_else(|_| Self::under(Path::new("/tmp")))
    }

    /// Makes a folder whose path is short enough to hold a Unix socket, whose path has room for 107
    /// bytes.
    pub fn for_socket() -> io::Result<Self> {
        Self::under(Path::new("/tmp")).or_else(|_| Self::under(&std::env::temp_dir()))
    }

    pub fn under(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let prefix = prefix();
        builder.prefix(&prefix).permissions(Permissions::from_mode(0o700));
        let path = builder.tempdir_in(parent)?.keep();
        let lock = File::open(&path)?;
        // Where locks do not work the sweep gets none either, and removes nothing.
        let _ = lock.try_lock();
        Ok(Self { path, _lock: lock })
    }

    /// Removes the folders beside this one that killed processes of this user left behind.
    pub fn sweep(&self) {
        let entries = self.path.parent().and_then(|parent| fs::read_dir(parent).ok());
        for entry in entries.into_iter().flatten().flatten() {
            // A young folder may be one whose maker has yet to lock it.
            let is_old = |it: fs::Metadata| {
                let age = it.modified().ok().and_then(|time| time.elapsed().ok());
                age > Some(seconds(600))
            };
            if is_ours(&entry)
                && entry.metadata().is_ok_and(is_old)
                && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
            {
                let _ = tree::remove(&entry.path());
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Whether the entry is such a folder, of this user's on this host.
pub fn is_ours(entry: &fs::DirEntry) -> bool {
    entry.file_name().to_string_lossy().starts_with(&prefix())
        && entry
            .metadata()
            .is_ok_and(|it| it.is_dir() && it.uid() == nix::unistd::geteuid().as_raw())
}

/// The start of each folder's name. It names the host, as `TMPDIR` may be on a shared file system
/// whose locks are local.
fn prefix() -> String {
    format!("scavenge-node.{}.", host_name().chars().take(40).collect::<String>())
}

impl Drop for NodeDir {
    fn drop(&mut self) {
        let _ = tree::remove(&self.path);
    }
}
