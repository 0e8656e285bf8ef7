//! The processes that a successful command leaves behind, and whether they are still at its work.
//!
//! `prog > >(gzip >x.gz)` and a forgotten `wait` leave such processes, and killing them would cut
//! the output short. A `tail -F` or an idle server has nothing more to give.

use super::descendants;
use nix::libc::O_NONBLOCK;
use nix::sys::signal::Signal;
use procfs::process::{FDPermissions, FDTarget, Process};
use scavenge_common::text::{Text, command_line};
use scavenge_common::time::seconds;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long processes that are at work are waited for.
const LONGEST_WAIT: Duration = seconds(60);
/// How long processes that only might yet write are waited for.
const BENEFIT_OF_THE_DOUBT: Duration = seconds(5);
/// Processes count as idle once none has been seen at work for this long.
const QUIET: Duration = Duration::from_millis(250);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
const LONGEST_NAME: usize = 120;

/// Where a task's output goes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Outputs {
    pub paths: Vec<Text>,
    /// Whether only a process that has those open counts, as Slurm kills what a job leaves.
    pub is_a_job: bool,
}

pub struct Leftovers {
    paths: Vec<PathBuf>,
    is_a_job: bool,
    since: Instant,
    next_look: Instant,
    last_at_work: Instant,
    /// The CPU time of each process at the last look, in clock ticks.
    ticks: BTreeMap<i32, u64>,
}

pub enum Finding {
    AtWork,
    Idle,
    /// The time is up, and this process is still at work.
    Overdue(String),
}

impl Leftovers {
    pub fn new(Outputs { paths, is_a_job }: &Outputs) -> Self {
        let (real, now) =
            (paths.iter().filter_map(|it| it.path().canonicalize().ok()), Instant::now());
        let paths = paths.iter().map(|it| it.path().to_owned()).chain(real).collect();
        // Most leftovers end by themselves at once, and need no look.
        let next_look = now + BETWEEN_LOOKS / 2;
        Self {
            paths,
            is_a_job: *is_a_job,
            since: now,
            next_look,
            last_at_work: now,
            ticks: BTreeMap::new(),
        }
    }

    pub fn deadline(&self) -> Instant {
        self.next_look
    }

    pub fn look(&mut self) -> Finding {
        let now = Instant::now();
        if now < self.next_look {
            return Finding::AtWork;
        }
        self.next_look = now + BETWEEN_LOOKS;
        let all = descendants::own().into_iter().filter_map(|pid| Process::new(pid).ok());
        let (endless, others): (Vec<_>, Vec<_>) = all.partition(only_waits);
        // These may hold a pipe open, whose reader would then never finish.
        descendants::signal(endless.iter().map(Process::pid), Signal::SIGKILL);
        let busy = Vec::from_iter(others.iter().filter(|it| self.is_busy(it)));
        let at_work = others.iter().rev().find(|it| self.is_writing(it)).or(busy.last().copied());
        let is_doubtful =
            now < self.since + BENEFIT_OF_THE_DOUBT && others.iter().any(|it| self.may_write(it));
        if at_work.is_some() || is_doubtful {
            self.last_at_work = now;
        }
        match at_work {
            Some(process) if now >= self.since + LONGEST_WAIT => Finding::Overdue(name_of(process)),
            _ if now >= self.last_at_work + QUIET => Finding::Idle,
            _ => Finding::AtWork,
        }
    }

    /// Whether the process has an output open for writing, or input from a pipe that it has yet to
    /// read.
    fn is_writing(&self, process: &Process) -> bool {
        process.fd().into_iter().flatten().flatten().any(|open| match &open.target {
            FDTarget::Path(path) => {
                open.mode().contains(FDPermissions::WRITE)
                    && self.paths.iter().any(|it| path.starts_with(it))
            }
            FDTarget::Pipe(_) if open.fd == 0 && !self.is_a_job => {
                let pipe = File::options()
                    .read(true)
                    .custom_flags(O_NONBLOCK)
                    .open(format!("/proc/{}/fd/0", process.pid()));
                pipe.is_ok_and(|it| rustix::io::ioctl_fionread(it).is_ok_and(|unread| unread > 0))
            }
            _ => false,
        })
    }

    /// Whether the process computes or waits for a disk, and so may write when it is through.
    fn is_busy(&mut self, process: &Process) -> bool {
        let Ok(stat) = process.stat() else { return false };
        let ticks = stat.utime + stat.stime;
        let has_computed =
            self.ticks.insert(stat.pid, ticks).is_some_and(|before| ticks > before + 1);
        !self.is_a_job && (has_computed || ['R', 'D'].contains(&stat.state))
    }

    /// Whether the process is a part of a script, or was told of an output.
    fn may_write(&self, process: &Process) -> bool {
        let is_a_shell = process
            .exe()
            .is_ok_and(|it| ["bash", "dash", "sh", "zsh"].iter().any(|name| it.ends_with(name)));
        let names_one =
            |word: &String| self.paths.iter().any(|it| word.contains(&*it.to_string_lossy()));
        !self.is_a_job
            && (is_a_shell || process.cmdline().unwrap_or_default().iter().any(names_one))
    }
}

/// Whether the process follows a file for ever, or sleeps with nothing to come after it.
fn only_waits(process: &Process) -> bool {
    let Ok(stat) = process.stat() else { return false };
    let follows = |word: &String| match word.as_bytes() {
        [b'-', b'-', ..] => word.starts_with("--follow"),
        flags => flags.starts_with(b"-") && word.contains(['f', 'F']),
    };
    match &*stat.comm {
        "tail" => stat.state == 'S' && process.cmdline().unwrap_or_default().iter().any(follows),
        "sleep" => stat.ppid.cast_unsigned() == std::process::id(),
        _ => false,
    }
}

fn name_of(process: &Process) -> String {
    let words = Vec::from_iter(process.cmdline().unwrap_or_default().into_iter().map(Text::from));
    // A subshell has the words of the whole script.
    match command_line(&words).to_string() {
        line if (1..=LONGEST_NAME).contains(&line.len()) => line,
        _ => process.stat().map(|it| it.comm).unwrap_or_default(),
    }
}
