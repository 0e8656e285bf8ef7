//! Opening sled where files cannot be locked, as on Lustre without `-o flock`.
//!
//! sled gives up unless it gets a lock, and has no option to do without. The owner file does the
//! locking already, so this program brings a `flock` of its own, which sled calls in place of
//! libc's.

#![allow(unsafe_code, reason = "nothing else reaches into sled's opening")]

use nix::libc::{self, c_int};
use std::cell::Cell;

thread_local! {
    static PRETENDS: Cell<bool> = const { Cell::new(false) };
}

pub fn without_flock<T>(open: impl FnOnce() -> T) -> T {
    PRETENDS.set(true);
    let opened = open();
    PRETENDS.set(false);
    opened
}

#[unsafe(no_mangle)]
extern "C" fn flock(file: c_int, operation: c_int) -> c_int {
    if PRETENDS.get() {
        return 0;
    }
    // SAFETY: the call takes two numbers and touches no memory. It sets `errno` as libc's does.
    unsafe { libc::syscall(libc::SYS_flock, file, operation) as c_int }
}
