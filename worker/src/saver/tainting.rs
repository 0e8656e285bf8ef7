//! Noticing that a scheduler has signalled every process of the job.
//!
//! A program may answer SIGTERM by wrapping up early and exiting 0. Saved in that state and restored,
//! it would pass as done. `init` gets whatever all processes get, and so stands in for the task.

use super::freeze;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{
    self, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU,
};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::io;
use std::time::Duration;

/// A scheduler signals a job's processes one by one, within this time.
pub const SIGNALLING_TIME: Duration = Duration::from_millis(300);

pub struct Signals {
    pub arrivals: SignalFd,
    /// The signal after which no save can be trusted.
    tainted_by: Option<Signal>,
    /// Whether the task may have moved since it was dumped.
    pub was_continued: bool,
}

impl Signals {
    /// Listens for signals, which must be blocked. The death of a child only wakes the caller.
    pub fn listen() -> io::Result<Self> {
        let all = SigSet::from_iter([
            SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGCONT, SIGCHLD,
        ]);
        let arrivals = SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { arrivals, tainted_by: None, was_continued: false })
    }

    pub fn take_in(&mut self, root: i32) {
        let is_ignored = |signal| {
            let mut all = freeze::processes()
                .into_iter()
                .filter(|it| it.pid != root)
                .flat_map(|it| it.status());
            all.all(|it| it.sigign >> (signal as i32 - 1) & 1 == 1)
        };
        while let Ok(Some(arrival)) = self.arrivals.read_signal() {
            match Signal::try_from(arrival.ssi_signo.cast_signed()) {
                Ok(SIGCONT) => self.was_continued = true,
                Ok(signal) if signal != SIGCHLD && !is_ignored(signal) => {
                    self.tainted_by = Some(signal)
                }
                _ => {}
            }
        }
    }

    pub fn check(&mut self, root: i32) -> Result<(), String> {
        self.take_in(root);
        match self.tainted_by {
            Some(signal) => Err(format!("every process of its job had got {signal}")),
            None if self.was_continued => {
                Err("it did not stand still until its files were copied".into())
            }
            None => Ok(()),
        }
    }
}
