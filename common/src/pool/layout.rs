//! Where everything lives in a pool.

use super::Pool;
use crate::ids::BatchId;
use crate::ids::{AttemptId, Name, TaskId};
use crate::time::Timestamp;
use crate::{files, tree};
use sha2::{Digest, Sha256};
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

impl Pool {
    /// The folder that holds the key, the store and the inbox. Only the user can enter it.
    pub fn private(&self) -> PathBuf {
        self.root.join("private")
    }

    pub fn inbox(&self) -> PathBuf {
        self.private().join("inbox")
    }

    /// The files that say which local worker runs on each host.
    pub fn local_workers(&self) -> impl Iterator<Item = PathBuf> {
        let entries = std::fs::read_dir(self.private()).into_iter().flatten().flatten();
        let is_one =
            |it: &std::fs::DirEntry| it.file_name().to_string_lossy().starts_with("local-worker.");
        entries.filter(is_one).map(|it| it.path())
    }

    pub fn local_worker(&self, host: &str) -> PathBuf {
        self.private().join(format!("local-worker.{host}"))
    }

    /// Moves what lies among the results, and is no task's, to `unclaimed/`, from which nothing
    /// deletes. Returns its new place.
    pub fn set_aside(&self, stray: &Path) -> io::Result<PathBuf> {
        let within = stray.strip_prefix(self.all_results()).map_err(io::Error::other)?;
        let place = crate::fresh::unused(&self.unclaimed().join(within))?;
        place.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        files::move_folder(stray, &place).map(|()| place)
    }

    pub fn all_results(&self) -> PathBuf {
        self.root.join("results")
    }

    pub fn key_file(&self) -> PathBuf {
        self.private().join("key.pem")
    }

    pub fn contact_file(&self) -> PathBuf {
        self.root.join("coordinator.json")
    }

    pub fn crash_file(&self) -> PathBuf {
        self.private().join("last-death.json")
    }

    pub fn coordinator_log(&self) -> PathBuf {
        self.root.join("coordinator.log")
    }

    pub fn local_worker_log(&self) -> PathBuf {
        self.root.join("worker.log")
    }

    pub fn pilot_logs(&self) -> PathBuf {
        self.root.join("pilots")
    }

    pub fn results(&self, batch: &Name) -> PathBuf {
        self.all_results().join(batch.as_str())
    }

    pub fn result(&self, batch: &Name, number: u32) -> PathBuf {
        self.results(batch).join(number.to_string())
    }

    pub fn logs(&self, batch: &Name) -> PathBuf {
        self.root.join("logs").join(batch.as_str())
    }

    pub fn log(&self, batch: &Name, attempt: AttemptId, stream: Stream) -> PathBuf {
        let ending = if stream == Stream::Out { "out" } else { "err" };
        let rank = if attempt.rank > 0 { format!(".rank{}", attempt.rank) } else { String::new() };
        self.logs(batch).join(format!("{}.{}{rank}.{ending}", attempt.task.number, attempt.number))
    }

    pub fn setup_log(&self, batch: &Name, node: &str) -> PathBuf {
        self.logs(batch).join(format!("setup.{}.log", Name::nearest(node, "node")))
    }

    /// The log of what the `--notify` command printed when it ran at that time.
    pub fn notice_log(&self, batch: &Name, time: Timestamp) -> PathBuf {
        self.logs(batch).join(format!("notify.{}.log", time.0))
    }

    /// The folder of a batch's staged files, each named by its digest. Batches share a file by hard
    /// links.
    pub fn staged(&self, batch: &Name) -> PathBuf {
        self.private().join("staged").join(batch.as_str())
    }

    pub fn snapshots(&self) -> PathBuf {
        self.private().join("snapshots")
    }

    /// The folder that holds the folders of unfinished tasks. Their names start with the batch's id
    /// and a dot.
    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn output(&self, task: TaskId, generation: u32) -> PathBuf {
        self.work().join(format!("{}.{}.{generation}.out", task.batch.0, task.number))
    }

    /// The file that records what has been at this `--makes` path. It outlasts any batch.
    pub fn note_on(&self, made: &Path) -> PathBuf {
        let digest = Sha256::digest(made.as_os_str().as_encoded_bytes());
        self.private().join("made").join(hex::encode(&digest[..16]))
    }

    /// The file that says which round a task's folders are ready for, if it is not the first.
    pub fn round_note(&self, task: TaskId, generation: u32) -> PathBuf {
        self.output(task, generation).with_extension("round")
    }

    /// The file that says what the saves in a task's folders were made from.
    pub fn receipt_of_saves(&self, task: TaskId, generation: u32) -> PathBuf {
        self.output(task, generation).with_extension("receipt")
    }

    /// The lists of the files that unfinished attempts have left in place. They outlast any batch.
    pub fn unfinished_lists(&self) -> PathBuf {
        self.private().join("unfinished")
    }

    /// The notes on what a batch's attempts write in place.
    pub fn journals(&self, batch: BatchId) -> PathBuf {
        self.private().join("journals").join(batch.0.to_string())
    }

    /// Before format 7, the file that records what was at a task's `--makes` paths before it first ran.
    pub fn found(&self, task: TaskId) -> PathBuf {
        self.work().join(format!("{}.{}.found", task.batch.0, task.number))
    }

    pub fn checkpoint(&self, task: TaskId, generation: u32) -> PathBuf {
        self.output(task, generation).with_extension("checkpoint")
    }

    /// The folder for the images of a task's processes.
    pub fn images(&self, task: TaskId, generation: u32) -> PathBuf {
        self.output(task, generation).with_extension("images")
    }

    /// The log of what a task whose processes are saved has changed in place.
    pub fn changes(&self, task: TaskId) -> PathBuf {
        self.journals(task.batch).join("changes").join(task.number.to_string())
    }

    /// Where a checkpoint is copied to before it is whole.
    pub fn checkpoint_draft(&self, task: TaskId, generation: u32) -> PathBuf {
        self.output(task, generation).with_extension("draft")
    }

    /// Deletes one generation of a task's folders.
    pub fn discard(&self, task: TaskId, generation: u32) -> io::Result<()> {
        let folders = [
            Self::checkpoint,
            Self::checkpoint_draft,
            Self::output,
            Self::round_note,
            Self::receipt_of_saves,
            Self::images,
        ];
        let removals = folders.map(|folder| tree::remove(&folder(self, task, generation)));
        removals.into_iter().collect()
    }
}
