//! The folder of links that stand in for a scheduler's commands.

use scavenge_deploy::slurm::calls::COMMANDS;
use std::io;
use std::path::Path;

pub const SOCKET: &str = "socket";
/// A script that bash reads after a login shell's profile, which on Debian replaces `PATH`.
pub const AFTER_LOGIN: &str = "after-login";

/// Makes `folder` stand for the worker's `shims`, where the worker's process cannot be seen.
/// `pid` is that of another process of this program.
pub fn mirror(shims: &Path, folder: &Path, pid: i32) -> io::Result<()> {
    link_commands(folder, pid)?;
    std::os::unix::fs::symlink(shims.join(SOCKET), folder.join(SOCKET))
}

pub fn link_commands(folder: &Path, pid: i32) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    // This is the running program even after an upgrade has replaced its file.
    let program = format!("/proc/{pid}/exe");
    for command in COMMANDS {
        std::os::unix::fs::symlink(&program, folder.join(command))?;
    }
    // The braces keep this out of what `bash -x` prints.
    let first_again =
        "{ if shopt -q login_shell; then PATH=${BASH_SOURCE%/*}:$PATH; fi; } 2>/dev/null\n";
    std::fs::write(folder.join(AFTER_LOGIN), first_again)
}
