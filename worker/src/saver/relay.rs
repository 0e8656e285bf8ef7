//! The task's standard output and error, on their way to its keeper.
//!
//! A copy is saved with the task and printed again after a restore, so that the last attempt's log is
//! that of an undisturbed run.

use super::Place;
use crate::keeper::read_available;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};

/// A log keeps no more of the start of standard error either.
const MOST_COPIED: [u64; 2] = [u64::MAX, 8 << 20];

pub struct Relay {
    pub pipe: PipeReader,
    pub inlet: PipeWriter,
    keeper: File,
    copy: File,
    /// How many more bytes go into the copy.
    room: u64,
    /// Whether the copy lacks something, as the node's disk was full.
    pub is_cut: bool,
}

impl Relay {
    pub fn both() -> io::Result<[Self; 2]> {
        Ok([Self::new(0, io::stdout())?, Self::new(1, io::stderr())?])
    }

    fn new(stream: usize, keeper: impl AsFd) -> io::Result<Self> {
        let mut keeper = File::from(keeper.as_fd().try_clone_to_owned()?);
        let path = Place::printed().path().join(stream.to_string());
        let mut copy = File::options().read(true).append(true).create(true).open(path)?;
        let room = MOST_COPIED[stream].saturating_sub(io::copy(&mut copy, &mut keeper)?);
        let (pipe, inlet) = io::pipe()?;
        Ok(Self { pipe, inlet, keeper, copy, room, is_cut: false })
    }

    /// The name by which CRIU knows the pipe.
    pub fn name(&self) -> io::Result<String> {
        Ok(std::fs::read_link(format!("/proc/self/fd/{}", self.inlet.as_raw_fd()))?
            .display()
            .to_string())
    }

    pub fn pass_on(&mut self) {
        let mut bytes = Vec::new();
        read_available(&self.pipe, &mut bytes);
        let _ = self.keeper.write_all(&bytes);
        bytes.truncate(self.room.try_into().unwrap_or(usize::MAX));
        self.room -= bytes.len() as u64;
        self.is_cut |= self.copy.write_all(&bytes).is_err();
    }
}
