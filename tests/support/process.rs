//! A command running in the background.

use super::{Ended, PATIENCE, until, within};
use nix::sys::signal::{SigHandler, Signal, kill};
use nix::unistd::Pid;
use scavenge_common::process::ProcessId;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

pub struct Process {
    child: Child,
    line: String,
    logs: [PathBuf; 2],
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

pub fn is_alive(pid: u32) -> bool {
    ProcessId::of(pid).is_some_and(|process| process.is_alive() == Some(true))
}

/// As a command that a user types does, even if the tests run under `nohup` or in the background.
#[expect(unsafe_code)]
fn hear_the_terminal(command: &mut Command) {
    let reset = || {
        for which in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
            // SAFETY: the default action runs no code of ours.
            unsafe { nix::sys::signal::signal(which, SigHandler::SigDfl) }?;
        }
        Ok(())
    };
    // SAFETY: `signal` may be called between fork and exec, and nothing is allocated.
    unsafe { command.pre_exec(reset) };
}

impl Process {
    pub(super) fn start(command: &mut Command, line: &str, logs: [PathBuf; 2]) -> Self {
        command.stdout(File::create(&logs[0]).unwrap()).stderr(File::create(&logs[1]).unwrap());
        hear_the_terminal(command);
        Self { child: command.spawn().unwrap(), line: line.to_owned(), logs }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    pub fn is_running(&self) -> bool {
        is_alive(self.pid())
    }

    fn log(&self, stream: usize) -> String {
        String::from_utf8_lossy(&fs::read(&self.logs[stream]).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn await_saying(&self, phrase: &str) {
        until(&format!("`{}` says {phrase:?}", self.line), || {
            (self.log(0) + &self.log(1)).contains(phrase)
        });
    }

    /// It must take SIGTERM well.
    #[track_caller]
    pub fn terminate(self) {
        self.signal(Signal::SIGTERM);
        self.exits(0);
    }

    #[track_caller]
    pub fn exits(self, expected: i32) -> Ended {
        self.exits_within(*PATIENCE, expected)
    }

    #[track_caller]
    pub fn exits_within(mut self, patience: Duration, expected: i32) -> Ended {
        within(patience, &format!("`{}` exits", self.line), || !self.is_running());
        let code = self.child.wait().unwrap().code().unwrap_or(-1);
        let ended = Ended { stdout: self.log(0), stderr: self.log(1) };
        assert_eq!(code, expected, "`{}` said:\n{}{}", self.line, ended.stdout, ended.stderr);
        ended
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("`{}` said:\n{}", self.line, scavenge_common::files::tail(&self.logs[1]));
        }
    }
}
