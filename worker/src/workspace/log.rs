//! One stream of a command's output, on its way to a file.
//!
//! The command's keeper feeds it, so that a slow file system holds up only the command that prints.

use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use scavenge_common::{files, fresh};
use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::time::{Duration, Instant};

/// This much of the start is written as it comes, so that it survives a SIGKILL.
const HEAD: usize = 8 << 20;
/// Past the head, only this much of the end is kept, and written when the command is over.
const TAIL: usize = 1 << 20;
/// How much of the end is reported: enough to hold a rank's own error above what `torchrun` adds.
const TAIL_REPORTED: usize = 8192;
/// How soon output is sent to the file server. NFS would otherwise keep it from other hosts for
/// half a minute.
const SHARING_DELAY: Duration = seconds(2);

pub struct Log {
    path: Text,
    /// Whether only the start and the end are kept. Standard output may be a result, and is never cut.
    is_capped: bool,
    /// The first error in writing the file.
    error: Option<io::Error>,
    /// The file, which is made only at the first byte: shared file systems count files.
    file: Option<File>,
    length: usize,
    tail: VecDeque<u8>,
    share_at: Option<Instant>,
}

impl Log {
    pub fn new(path: Text, is_capped: bool) -> Self {
        Self {
            path,
            is_capped,
            error: None,
            file: None,
            length: 0,
            tail: VecDeque::new(),
            share_at: None,
        }
    }

    pub fn append(&mut self, bytes: &[u8]) {
        let space = self.head().saturating_sub(self.length);
        self.write(&bytes[..space.min(bytes.len())]);
        self.length += bytes.len();
        self.tail.extend(bytes);
        let kept = self.overflow().clamp(TAIL_REPORTED, TAIL);
        self.tail.drain(..self.tail.len().saturating_sub(kept));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.share_at
    }

    pub fn share_if_due(&mut self) {
        if self.share_at.take_if(|time| *time <= Instant::now()).is_some() {
            self.file.iter().for_each(fresh::share);
        }
    }

    /// Writes the kept tail, and returns the last of what was printed, with any error in writing.
    pub fn finish(mut self) -> (String, Option<io::Error>) {
        let (tail, overflow) = (Vec::from(std::mem::take(&mut self.tail)), self.overflow());
        if overflow > TAIL {
            self.write(
                format!("\n[scavenge left out {} bytes here]\n", overflow - TAIL).as_bytes(),
            );
        }
        self.write(&tail[tail.len().saturating_sub(overflow)..]);
        // A network file system reports a refused write only when the file is closed.
        let error = self
            .error
            .or(self.file.and_then(|file| nix::unistd::close(file).err()).map(io::Error::from));
        (
            String::from_utf8_lossy(&tail[tail.len().saturating_sub(TAIL_REPORTED)..]).into_owned(),
            error,
        )
    }

    fn overflow(&self) -> usize {
        self.length.saturating_sub(self.head())
    }

    fn head(&self) -> usize {
        if self.is_capped { HEAD } else { usize::MAX }
    }

    /// A log that cannot be written does not stop its task, which may yet save.
    fn write(&mut self, bytes: &[u8]) {
        let path = &self.path;
        if self.file.is_none() && !bytes.is_empty() && !path.bytes().is_empty() {
            let open = || OpenOptions::new().create(true).append(true).open(path.path());
            self.file = files::in_its_folder(path.path(), open)
                .map_err(|it| self.error.get_or_insert(it))
                .ok();
        }
        if let Some(file) = &mut self.file {
            let _ = file.write_all(bytes).map_err(|it| self.error.get_or_insert(it));
            self.share_at.get_or_insert_with(|| Instant::now() + SHARING_DELAY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    fn logged(length: usize) -> (Vec<u8>, Option<Vec<u8>>, String) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("batch/1.1.out");
        let mut log = Log::new(path.clone().into(), true);
        let printed: Vec<u8> = (0..length).map(|at| b'a' + (at % 23) as u8).collect();
        printed.chunks(60_000).for_each(|chunk| log.append(chunk));
        let log_tail = log.finish().0;
        (printed, fs::read(path).ok(), log_tail)
    }

    #[test]
    fn silence_leaves_no_file() {
        assert_eq!(logged(0).1, None);
    }

    #[test]
    fn a_log_just_past_its_head_is_whole() {
        let (printed, file, log_tail) = logged(HEAD + 5);
        assert!(file.unwrap() == printed);
        assert_eq!(log_tail.as_bytes(), &printed[printed.len() - TAIL_REPORTED..]);
    }

    #[test]
    fn a_long_log_keeps_its_head_and_tail() {
        let (printed, file, _) = logged(HEAD + TAIL + 77);
        let gap = b"\n[scavenge left out 77 bytes here]\n";
        assert!(file.unwrap() == [&printed[..HEAD], gap, &printed[HEAD + 77..]].concat());
    }
}
