//! The last coordinator that ended without handing the pool back.

use super::Pool;
use crate::time::Timestamp;
use crate::{files, fresh};
use serde::{Deserialize, Serialize};
use std::time::{Duration, UNIX_EPOCH};
use std::{fmt, io};

#[derive(Clone, Serialize, Deserialize)]
pub struct Crash {
    pub host: String,
    pub pid: u32,
    /// When the coordinator was last alive, by the file system's clock.
    pub last_alive: Timestamp,
}

impl Pool {
    pub fn record_crash(&self, crash: &Crash) -> io::Result<()> {
        files::write_whole(&self.crash_file(), &serde_json::to_vec(crash)?)
    }

    pub fn last_crash(&self) -> Option<Crash> {
        serde_json::from_slice(&fresh::read(&self.crash_file()).ok()?).ok()
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The time is capped at now, as one far in the future could not be printed.
        let time = Duration::from_millis(self.last_alive.min(Timestamp::now()).0);
        let (time, Self { host, pid, .. }) =
            (humantime::format_rfc3339_seconds(UNIX_EPOCH + time), self);
        write!(
            f,
            "the coordinator on {host} (pid {pid}) did not end cleanly, and was last alive at {time}"
        )
    }
}
