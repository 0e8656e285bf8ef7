//! Finding and running CRIU, which is a program of its own.

use super::namespaces::with_capabilities;
use super::relay::Relay;
use super::{Dump, Place, freeze};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::thread::CapabilitySet;
use scavenge_common::environment::Environment;
use scavenge_common::problem::Problem;
use scavenge_common::process::{find_program, own_program};
use scavenge_common::text::{Text, last_lines};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// The script that `scavenge get-criu` runs.
pub const GET_CRIU: &str = include_str!("get-criu");
/// Older versions need root, or were never tried with the ways round their limits.
const OLDEST: (u32, u32) = (4, 1);
/// The folder of a dump that has CRIU's own files.
const MEMORY: &str = "memory";
const PATIENCE_FOR_VERSION: Duration = Duration::from_secs(20);

pub enum Failure {
    /// The task is as it was.
    Refused(String),
    /// CRIU was killed with its hands in the task, which cannot be trusted now.
    Broke(String),
}

/// The CRIU beside this program, or else the one on the `PATH` of these variables.
pub fn find_criu(environment: &Environment) -> Result<PathBuf, Problem> {
    let get_one = |cause| Problem::usage(cause, "`scavenge get-criu` fetches one, without root");
    let beside = own_program().ok().map(|it| it.with_file_name("criu")).filter(|it| it.is_file());
    let on_path =
        || find_program("criu".as_ref(), environment.get("PATH").map(Text::os), "/".as_ref());
    let found = beside.or_else(on_path);
    let found =
        found.ok_or_else(|| get_one("there is no criu beside scavenge, or on PATH".to_owned()))?;
    let version = version(&found)
        .map_err(|cause| get_one(format!("{} does not run: {cause}", found.display())))?;
    let mut numbers = version.split('.').map(|it| it.parse().unwrap_or(0));
    match (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST {
        true => Ok(found),
        false => Err(get_one(format!(
            "{} is version {version}, and {}.{} is the oldest that works",
            found.display(),
            OLDEST.0,
            OLDEST.1
        ))),
    }
}

pub fn version(criu: &Path) -> Result<String, String> {
    let ask = || {
        let mut command = Command::new(criu);
        let mut child = command
            .arg("--version")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        if wait_until(&mut child, Instant::now() + PATIENCE_FOR_VERSION)?.is_none() {
            child.kill()?;
        }
        child.wait_with_output()
    };
    let said = ask().map_err(|it| it.to_string())?;
    let version = String::from_utf8_lossy(&said.stdout)
        .lines()
        .find_map(|it| Some(it.strip_prefix("Version: ")?.to_owned()));
    version.ok_or_else(|| last_lines(&String::from_utf8_lossy(&said.stderr), 1))
}

pub fn dump(criu: &Path, folder: &Path, root: i32, deadline: Instant) -> Result<(), Failure> {
    let mut command = Command::new(criu);
    command.args([
        "dump",
        "--leave-running",
        "--ghost-limit",
        "4000M",
        "--tree",
        &root.to_string(),
    ]);
    run(command.stdout(Stdio::null()), folder, deadline)
}

/// Restores the tree as children of this process. They stand still, as they did for the dump.
pub fn restore(
    criu: &Path,
    folder: &Path,
    dump: &Dump,
    relays: &[Relay; 2],
    deadline: Instant,
) -> io::Result<()> {
    let mut command = Command::new(criu);
    command.args(["restore", "--restore-detached"]);
    command.args((1..).zip(&dump.pipes).map(|(at, name)| format!("--inherit-fd=fd[{at}]:{name}")));
    command.stdout(relays[0].inlet.try_clone()?).stderr(relays[1].inlet.try_clone()?);
    run(&mut command, folder, deadline)
        .map_err(|(Failure::Refused(it) | Failure::Broke(it))| io::Error::other(it))
}

fn run(command: &mut Command, folder: &Path, deadline: Instant) -> Result<(), Failure> {
    let refused = |error: io::Error| Failure::Refused(format!("CRIU did not start: {error}"));
    let (images, log) = (folder.join(MEMORY), folder.join("criu.log"));
    fs::create_dir_all(&images).and_then(|()| File::create(&log)).map_err(refused)?;
    command.args([
        "--unprivileged",
        "--no-default-config",
        "--file-locks",
        "--cpu-cap=cpu",
        "--manage-cgroups=ignore",
    ]);
    // Its own plugin for CUDA fails without root, so it is shown a folder that has none.
    command
        .arg("--libdir")
        .arg(&images)
        .arg("--images-dir")
        .arg(&images)
        .arg("--log-file")
        .arg(&log);
    // It keeps there what it has found out about the kernel, and so pauses the task for less.
    command.env("XDG_RUNTIME_DIR", Place::Node(Text::default()).path());
    // With CAP_SETUID, it would try to become root.
    let command = with_capabilities(command, CapabilitySet::all() - CapabilitySet::SETUID);
    let mut child = command.stdin(Stdio::null()).process_group(0).spawn().map_err(refused)?;
    let status = wait_until(&mut child, deadline).map_err(refused)?;
    let said = fs::read(&log).unwrap_or_default();
    let _ = fs::remove_file(&log);
    match status.map(|it| it.code()) {
        Some(Some(0)) => Ok(()),
        // A shell in between gives a kill such a code.
        Some(Some(..128)) => Err(Failure::Refused(first_error(&String::from_utf8_lossy(&said)))),
        Some(_) => Err(Failure::Broke("CRIU was killed".into())),
        None => {
            let group = Pid::from_raw(child.id().cast_signed());
            let _ = killpg(group, Signal::SIGSTOP);
            let is_traced =
                freeze::processes().iter().any(|it| it.status().is_ok_and(|it| it.tracerpid != 0));
            let _ = killpg(group, Signal::SIGKILL);
            let _ = wait_until(&mut child, Instant::now() + Duration::from_secs(1));
            let cause = "CRIU did not finish in time".to_owned();
            Err(if is_traced { Failure::Broke(cause) } else { Failure::Refused(cause) })
        }
    }
}

pub fn wait_until(child: &mut Child, deadline: Instant) -> io::Result<Option<ExitStatus>> {
    loop {
        match child.try_wait()? {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
            status => return Ok(status),
        }
    }
}

/// The first error in CRIU's log, in the user's terms where it is a common one.
fn first_error(log: &str) -> String {
    const COMMON: [(&str, &str); 7] = [
        ("Connected TCP socket", "it has a TCP connection open"),
        ("In-flight connection", "it has a TCP connection open"),
        ("External socket", "it is connected to a process outside the task"),
        ("half of stream unix connection", "it is connected to a process outside the task"),
        ("io_uring", "it uses io_uring"),
        ("fsnotify", "it watches files with inotify"),
        ("SysVIPC", "it uses System V shared memory"),
    ];
    // CRIU meets these without root, and goes on.
    const HARMLESS: [&str; 2] = ["net: Unexpected error", "RLIMIT_NOFILE for self"];
    let errors =
        log.lines().filter_map(|it| Some(it.split_once("Error (")?.1.split_once("): ")?.1));
    let errors = Vec::from_iter(errors.filter(|it| !HARMLESS.iter().any(|sign| it.contains(sign))));
    let common = COMMON.iter().find(|(sign, _)| errors.iter().any(|it| it.contains(sign)));
    common.map_or_else(
        || format!("CRIU says: {}", errors.first().unwrap_or(&"nothing")),
        |it| it.1.to_owned(),
    )
}
