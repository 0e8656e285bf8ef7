//! Starting a process as `posix_spawn` does, without its round of two calls for each signal.
//!
//! That round is there to keep the parent's handlers from running in a child that shares its
//! memory. It takes a tenth of a short command's time, and a keeper has no handlers.

#![allow(
    unsafe_code,
    reason = "no library starts a process without that round, or reaps any child with its usage"
)]

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, clone};
use nix::sys::resource::setrlimit;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setpgid};
use scavenge_common::process_settings::Ulimit;
use std::convert::Infallible;
use std::ffi::{CStr, c_char};
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Gives every signal its default action, which commands inherit. Those that the keeper must
/// survive have to be blocked first.
pub fn drop_handlers() {
    for number in Signal::iterator() {
        // SAFETY: no handler is installed, and nothing in a keeper relies on one that goes.
        let _ = unsafe { signal(number, SigHandler::SigDfl) };
    }
}

/// Starts a program in a process group of its own, with no signal blocked. Only a keeper may call
/// this, after [`drop_handlers`].
pub fn spawn(
    file: &CStr,
    argv: &[&CStr],
    variables: &[&CStr],
    ulimits: &[(Ulimit, u64, u64)],
    ignored_signals: &[i32],
    (input, out, err): (Option<BorrowedFd>, BorrowedFd, BorrowedFd),
) -> Result<Pid, Errno> {
    let (argv, variables) = (pointers(argv), pointers(variables));
    let exec = || -> Result<Infallible, Errno> {
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        input.map_or(Ok(()), dup2_stdin)?;
        dup2_stdout(out)?;
        dup2_stderr(err)?;
        for &(limit, soft, hard) in ulimits {
            setrlimit(limit.resource(), soft, hard)?;
        }
        for &number in ignored_signals {
            // SAFETY: no handler is installed.
            unsafe { signal(number.try_into()?, SigHandler::SigIgn) }?;
        }
        SigSet::empty().thread_set_mask()?;
        // SAFETY: both lists end with a null pointer, and their strings outlive the call.
        unsafe { libc::execve(file.as_ptr(), argv.as_ptr(), variables.as_ptr()) };
        Err(Errno::last())
    };
    let (mut failure, mut stack) = (None, [0; 16 << 10]);
    let child = Box::new(|| {
        failure = exec().err();
        127
    });
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: our one thread sleeps until the child has left our memory. The child only makes
    // system calls, which need a small part of its stack, and no handler can interrupt it.
    let pid = unsafe { clone(child, &mut stack, flags, Some(libc::SIGCHLD)) }?;
    failure.map_or(Ok(pid), |error| waitpid(pid, None).and(Err(error)))
}

/// A child that has ended, if any has, with the peak in KiB of the largest process that it was or
/// waited for. An error means that there is no child.
pub fn reap() -> Result<Option<(Pid, ExitStatus, u64)>, Errno> {
    // SAFETY: `rusage` holds only numbers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to our own variables.
    let pid = Errno::result(unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage) })?;
    Ok((pid > 0).then(|| {
        (Pid::from_raw(pid), ExitStatus::from_raw(status), usage.ru_maxrss.unsigned_abs())
    }))
}

fn pointers(strings: &[&CStr]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
