//! Standard error, for a daemon whose log other hosts append to as well.
//!
//! NFS cannot append. Each host writes where it last saw the end, and up to half a minute later.

use crate::fresh;
use nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED;
use nix::fcntl::posix_fadvise;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

/// After this many tries, whoever has the turn has died with it.
const TRIES: usize = 50;

pub struct SharedLog {
    log: PathBuf,
    /// A folder that exists while somebody writes. It serves as a lock, as file locks do not reach
    /// other hosts everywhere.
    turn: PathBuf,
}

impl SharedLog {
    pub fn at(log: &Path) -> Self {
        let name = log.file_name().unwrap_or_default().to_string_lossy();
        Self { log: log.into(), turn: log.with_file_name(format!(".{name}.turn")) }
    }
}

impl Write for SharedLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        for _ in 0..TRIES {
            if !fs::create_dir(&self.turn).is_err_and(|it| it.kind() == ErrorKind::AlreadyExists) {
                break;
            }
            thread::sleep(Duration::from_millis(20));
            self.turn.parent().into_iter().for_each(fresh::folder);
        }
        // Opening the file makes this host ask where it ends. It keeps its cached pages while it has the
        // file open for writing, and would write them over the lines of others.
        let _ = fs::File::open(&self.log).map(|it| posix_fadvise(it, 0, 0, POSIX_FADV_DONTNEED));
        let written = io::stderr().write_all(line);
        fresh::share(&io::stderr());
        let _ = fs::remove_dir(&self.turn);
        written.map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
