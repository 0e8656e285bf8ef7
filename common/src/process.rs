//! Processes on this host: knowing one again, and starting one that outlives us.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

pub const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

/// One process, for ever: a pid alone gets reused, and means nothing on another host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessId {
    /// The boot and the pid namespace.
    space: String,
    pid: i32,
    started: u64,
}

static SPACE: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(format!("{}-{namespace}", boot.trim()))
});

impl ProcessId {
    pub fn current() -> Option<Self> {
        Self::of(std::process::id())
    }

    pub fn of(pid: u32) -> Option<Self> {
        let pid = pid.try_into().ok()?;
        Some(Self { space: SPACE.clone()?, pid, started: Stat::of(pid).ok()?.started })
    }

    pub fn pid(&self) -> u32 {
        self.pid.cast_unsigned()
    }

    /// `None` if it cannot be seen from here.
    pub fn is_alive(&self) -> Option<bool> {
        if SPACE.as_ref() != Some(&self.space) {
            return None;
        }
        match Stat::of(self.pid) {
            Ok(stat) => Some(stat.started == self.started && !stat.is_over),
            Err(error) => (error.kind() == io::ErrorKind::NotFound).then_some(false),
        }
    }

    /// Asks it to end, if it is alive on this host.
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

/// The parts of `/proc/PID/stat` that we use.
pub struct Stat {
    pub parent: i32,
    /// By a signal, so that SIGCONT lets it go on.
    pub is_stopped: bool,
    started: u64,
    /// A zombie with no thread left that could still write.
    is_over: bool,
}

impl Stat {
    pub fn of(pid: i32) -> io::Result<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat"))?;
        let text = String::from_utf8_lossy(&bytes);
        let parse = || {
            // The program's name comes first, in parentheses, and may hold anything.
            let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
            Some(Self {
                parent: fields.get(1)?.parse().ok()?,
                is_stopped: fields[0] == "T",
                started: fields.get(19)?.parse().ok()?,
                is_over: ["Z", "X"].contains(&fields[0]) && ["0", "1"].contains(&fields[17]),
            })
        };
        parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

/// By its number, or by its name with or without `SIG`, in either case.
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
pub fn find_program(
    program: &Path,
    path: Option<&std::ffi::OsStr>,
    folder: &Path,
) -> Option<PathBuf> {
    if program.as_os_str().as_encoded_bytes().contains(&b'/') {
        return Some(folder.join(program)).filter(|file| file.exists());
    }
    let folders = std::env::split_paths(path.unwrap_or("/usr/bin:/bin".as_ref()));
    folders.map(|listed| folder.join(listed).join(program)).find(|file| is_executable(file))
}

/// Finds `program` as a shell that this process started would.
pub fn on_own_path(program: &Path) -> Option<PathBuf> {
    find_program(program, std::env::var_os("PATH").as_deref(), Path::new("."))
}

pub fn is_executable(file: &Path) -> bool {
    file.is_file() && nix::unistd::access(file, nix::unistd::AccessFlags::X_OK).is_ok()
}
