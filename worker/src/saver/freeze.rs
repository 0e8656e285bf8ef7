//! Making the task's processes stand still, and go on.

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};
use scavenge_common::time::seconds;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// A process that waits for its `vfork` cannot stop while its child is stopped. So all go on for a
/// moment if they have not stopped within this time.
const ONE_TRY: Duration = seconds(1);

/// The task's processes. While no helper runs, those are all in the namespace but `init`.
pub fn processes() -> Vec<Process> {
    all_processes().into_iter().flatten().flatten().filter(|it| it.pid != 1).collect()
}

fn is_still(process: &Process) -> bool {
    let mut threads = process.tasks().into_iter().flatten().flatten();
    threads.all(|it| it.stat().is_ok_and(|it| ['T', 'Z', 'X'].contains(&it.state)))
}

/// Stops every process, and returns those that had been stopped before.
pub fn freeze(deadline: Instant) -> Result<Vec<i32>, String> {
    let is_stopped = |it: &Process| it.stat().is_ok_and(|it| it.state == 'T');
    let stopped = Vec::from_iter(processes().into_iter().filter(is_stopped).map(|it| it.pid));
    loop {
        let (began, mut signalled) = (Instant::now(), BTreeSet::from_iter(stopped.iter().copied()));
        let mut was_still = false;
        while began.elapsed() < ONE_TRY {
            let (all, known) = (processes(), signalled.len());
            // CRIU would take another pending signal for a second SIGSTOP, and swallow it.
            for process in all.iter().filter(|it| signalled.insert(it.pid)) {
                let _ = kill(Pid::from_raw(process.pid), Signal::SIGSTOP);
            }
            // A process may have forked between the last listing and its stop.
            if was_still && signalled.len() == known {
                return Ok(stopped);
            }
            was_still = all.iter().all(is_still);
            std::thread::sleep(Duration::from_millis(2));
        }
        thaw(&stopped);
        if Instant::now() > deadline {
            return Err("one of its processes did not stop in time".into());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Lets all go on but those that were `stopped` before. Children go first, so that no shell finds
/// one of its jobs stopped.
pub fn thaw(stopped: &[i32]) {
    let is_meant = |it: &i32| !stopped.contains(it);
    for pid in crate::keeper::descendants_of(1).into_iter().rev().filter(is_meant) {
        if continue_unheard(pid).is_none() {
            let _ = kill(Pid::from_raw(pid), Signal::SIGCONT);
        }
    }
}

/// Takes SIGCONT away from a process that has a handler for it, once the signal has woken it.
fn continue_unheard(id: i32) -> Option<()> {
    let (status, pid) = (Process::new(id).ok()?.status().ok()?, Pid::from_raw(id));
    let has_it = |mask: u64| mask >> (Signal::SIGCONT as i32 - 1) & 1 == 1;
    let is_exposed =
        has_it(status.sigcgt) && !has_it(status.sigblk) && status.state.starts_with('T');
    is_exposed.then(|| ptrace::seize(pid, ptrace::Options::empty()))?.ok()?;
    let wait = || waitpid(pid, Some(WaitPidFlag::__WALL)).ok();
    wait()?;
    #[expect(unsafe_code, reason = "no library sends a signal to one thread of another process")]
    // SAFETY: the call takes only numbers.
    unsafe {
        nix::libc::syscall(nix::libc::SYS_tgkill, id, id, Signal::SIGCONT as i32)
    };
    let mut other = None;
    loop {
        ptrace::cont(pid, other).ok()?;
        other = match wait()? {
            WaitStatus::Stopped(_, Signal::SIGCONT) => return ptrace::detach(pid, None).ok(),
            WaitStatus::Stopped(_, signal) => Some(signal),
            _ => None,
        };
    }
}
