//! The node's disk and memory, of which a dump must leave enough for the tasks.

use super::{Folder, OwnedFolder};
use crate::keeper::descendants_of;
use crate::node::is_local;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use parking_lot::Mutex;
use procfs::process::Process;
use scavenge_common::files;
use scavenge_common::node_dir::NodeDir;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What CRIU and the kernel need for a dump, however small.
const MARGIN_BYTES: u64 = 32 << 20;

pub struct Room {
    folder: PathBuf,
    _own: Option<NodeDir>,
    /// The bytes of disk and of memory that dumps under way may yet take.
    promised: Mutex<[u64; 2]>,
}

/// Room that is promised until this is dropped.
pub struct Promise<'a>(&'a Room, [u64; 2]);

fn is_memory(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC)
}

/// The bytes of memory that the processes below this one hold, and that no file stands behind.
/// `measures` are the lines of /proc's summary that count them.
pub fn memory_below(pid: i32, measures: &[&str]) -> u64 {
    let of_one = |pid| {
        let all = Process::new(pid).and_then(|it| it.smaps_rollup()).ok()?.memory_map_rollup;
        let lines = &all.0.first()?.extension.map;
        Some(measures.iter().filter_map(|it| lines.get(*it)).sum::<u64>())
    };
    descendants_of(pid).into_iter().filter_map(of_one).sum()
}

impl Room {
    /// Uses the worker's own folder, unless that is no disk of the node's and /var/tmp is one.
    pub fn find(scratch: &Path) -> Self {
        let (is_a_disk, other) =
            (|it: &Path| is_local(it) && !is_memory(it), Path::new("/var/tmp"));
        let own =
            (!is_a_disk(scratch) && is_a_disk(other)).then(|| NodeDir::under(other).ok()).flatten();
        own.iter().for_each(NodeDir::sweep);
        Self {
            folder: own.as_ref().map_or(scratch, NodeDir::path).into(),
            _own: own,
            promised: Mutex::default(),
        }
    }

    pub fn is_memory(&self) -> bool {
        is_memory(&self.folder)
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub fn new_folder(&self) -> io::Result<Folder> {
        let path = self.folder.join(format!("saver.{:016x}", fastrand::u64(..)));
        files::make_private_folder(&path)
            .map(|()| Folder(Arc::new(OwnedFolder { path, takes_memory: false.into() })))
    }

    /// Promises room for a dump of `bytes`, of which `on_gpus` have to pass through the node's memory.
    /// `limit` is the worker's memory, in MiB.
    pub fn promise(
        &self,
        bytes: u64,
        on_gpus: u64,
        limit: Option<u32>,
    ) -> Result<Promise<'_>, String> {
        let wanted = [bytes, on_gpus + if self.is_memory() { bytes } else { 0 }];
        let used = memory_below(std::process::id().cast_signed(), &["Pss_Anon", "Pss_Shmem"]);
        let free = [
            files::free(&self.folder).bytes,
            limit.map(|it| (u64::from(it) << 20).saturating_sub(used)),
        ];
        let mut promised = self.promised.lock();
        let is_short = |at: usize| {
            free[at].is_some_and(|free| free < promised[at] + wanted[at] + MARGIN_BYTES)
        };
        if is_short(0) {
            return Err("its node's own disk has no room for a dump".into());
        } else if is_short(1) {
            return Err(
                "its job has too little memory to spare for a dump; ask for more with --mem".into(),
            );
        }
        *promised = [promised[0] + wanted[0], promised[1] + wanted[1]];
        Ok(Promise(self, wanted))
    }
}

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        self.0.promised.lock().iter_mut().zip(self.1).for_each(|(all, own)| *all -= own);
    }
}
