//! Standard error, for a daemon whose log other hosts append to as well.
//!
//! NFS cannot append. Each host writes where it last saw the end, and up to half a minute later.

use crate::fresh;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

/// After this many tries, whoever has the turn has died with it.
const TRIES: usize = 50;

pub struct SharedLog {
    /// A folder that exists while somebody writes. It serves as a lock, as file locks do not reach
    /// other hosts everywhere.
    turn: PathBuf,
}

impl SharedLog {
    pub fn at(log: &Path) -> Self {
        let name = log.file_name().unwrap_or_default().to_string_lossy();
        Self { turn: log.with_file_name(format!(".{name}.turn")) }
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
        let written = io::stderr().write_all(line);
        fresh::share(&io::stderr());
        let _ = fs::remove_dir(&self.turn);
        written.map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
