//! Processes on this host: recognising one later, and starting one that outlives us.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use procfs::{ProcError, ProcResult};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

pub const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

/// Identifies one process for ever. A pid alone gets reused, and means nothing on another host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessId {
    /// The boot id and the pid namespace, within which `pid` has its meaning.
    space: String,
    pid: i32,
    started: u64,
}

static SPACE: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot = procfs::sys::kernel::random::boot_id().ok()?;
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(format!("{}-{namespace}", boot.trim()))
});

impl ProcessId {
    pub fn current() -> Option<Self> {
        Self::of(std::process::id())
    }

    pub fn of(pid: u32) -> Option<Self> {
        let pid = pid.try_into().ok()?;
        Some(Self { space: SPACE.clone()?, pid, started: stat(pid).ok()?.starttime })
    }

    pub fn pid(&self) -> u32 {
        self.pid.cast_unsigned()
    }

    /// Whether the process is alive. `None` if it cannot be seen from here.
    pub fn is_alive(&self) -> Option<bool> {
        if SPACE.as_ref() != Some(&self.space) {
            return None;
        }
        match stat(self.pid) {
            Ok(stat) => Some(stat.starttime == self.started && !is_over(&stat)),
            Err(error) => matches!(error, ProcError::NotFound(_)).then_some(false),
        }
    }

    /// Asks the process to end, if it is alive on this host.
    pub fn terminate(&self) {
        if self.is_alive() == Some(true) {
            let _ = kill(Pid::from_raw(self.pid), Signal::SIGTERM);
        }
    }

    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('_');
        let space = parts.next()?.to_owned();
        Some(Self { space, pid: parts.next()?.parse().ok()?, started: parts.next()?.parse().ok()? })
    }
}

impl std::fmt::Display for ProcessId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}_{}_{}", self.space, self.pid, self.started)
    }
}

pub fn stat(pid: i32) -> ProcResult<Stat> {
    Process::new(pid)?.stat()
}

/// Whether the process is a zombie with no thread left that could still write.
pub fn is_over(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

/// Parses a signal's number, or its name with or without `SIG`, in upper or lower case.
pub fn parse_signal(text: &str) -> Option<Signal> {
    let by_name = || format!("SIG{}", text.to_uppercase().trim_start_matches("SIG")).parse().ok();
    text.parse::<i32>().map_or_else(|_| by_name(), |number| number.try_into().ok())
}

pub fn host_name() -> String {
    nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into())
}

/// The path of this program, as it was before any upgrade replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_str().and_then(|it| it.strip_suffix(" (deleted)")).map_or(path.clone(), Into::into))
}

/// A command that runs `scavenge VERB --detached` on `pool` and writes to `log`. The flag makes it
/// call [`detach`].
pub fn detached(verb: &str, pool: &Path, log: &Path) -> io::Result<tokio::process::Command> {
    log.parent().into_iter().for_each(crate::fresh::folder);
    if fs::metadata(log).is_ok_and(|old| old.len() > 8 << 20) {
        fs::rename(log, log.with_extension("log.old"))?;
    }
    let log = OpenOptions::new().create(true).append(true).open(log)?;
    let mut command = tokio::process::Command::new(own_program()?);
    command.args([verb, "--detached", "--pool"]).arg(pool).current_dir("/");
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    Ok(command)
}

/// Leaves the terminal's session, so that a dropped connection sends no signal here.
pub fn detach() {
    let _ = nix::unistd::setsid();
}

/// Finds `program` as a shell would with this `PATH`, working in `folder`.
pub fn find_program(program: &Path, path: Option<&OsStr>, folder: &Path) -> Option<PathBuf> {
    which::which_in(program, path.or(Some("/usr/bin:/bin".as_ref())), folder).ok()
}

/// Finds `program` as a shell that this process started would.
pub fn on_own_path(program: &Path) -> Option<PathBuf> {
    find_program(program, std::env::var_os("PATH").as_deref(), Path::new("."))
}
