//! The namespaces in which a user who is not root may do what CRIU does.

#![expect(unsafe_code, reason = "a process keeps its capabilities only through a plain fork")]

use super::VERB;
use nix::libc::CLONE_NEWTIME;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{ForkResult, Pid, fork, getegid, geteuid};
use rustix::thread::{self, CapabilitySet};
use scavenge_common::problem::Problem;
use scavenge_common::text::last_lines;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

const CLOCKS: [(&str, ClockId); 2] =
    [("monotonic", ClockId::CLOCK_MONOTONIC), ("boottime", ClockId::CLOCK_BOOTTIME)];
const NO_TIME: &str = "its kernel has no time namespaces";
const LAST_PID: &str = "/proc/sys/kernel/ns_last_pid";
/// The kernel gives no lower id again once it has passed it, so those stay free for our helpers.
const LOWEST_PID: u64 = 301;

pub fn clocks() -> [Duration; 2] {
    CLOCKS.map(|(_, clock)| clock_gettime(clock).map_or(Duration::ZERO, Duration::from))
}

/// Closes what the worker's own parent has left open, as a file of another namespace blocks a dump.
/// The caller must have opened nothing yet.
pub fn close_inherited_files() {
    // SAFETY: nothing in this process owns these descriptors.
    unsafe { nix::libc::syscall(nix::libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Forks into new namespaces, whose clocks go on from `clocks_then`. Returns the child's id to the
/// parent. The caller must have one thread.
pub fn enter(clocks_then: Option<[Duration; 2]>) -> io::Result<Option<Pid>> {
    let (user, group) = (geteuid(), getegid());
    let failed =
        |what: &'static str| move |error: io::Error| io::Error::other(format!("{what} ({error})"));
    let map = || {
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        Ok(unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID)?)
    };
    map().map_err(failed("it lets users make no namespaces"))?;
    unshare(CloneFlags::from_bits_retain(CLONE_NEWTIME))
        .map_err(|it| failed(NO_TIME)(it.into()))?;
    clocks_then.into_iter().try_for_each(set_clocks)?;
    // SAFETY: there is no other thread whose locks the child could inherit.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(Some(child));
    }
    // What an automounter mounts later must still appear here.
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?;
    let plain = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), plain, None::<&str>)
        .map_err(|it| failed("it lets users mount no /proc")(it.into()))?;
    Ok(None)
}

/// A sleep that was saved ends at a time on these clocks, so they must not start again.
fn set_clocks(then: [Duration; 2]) -> io::Result<()> {
    const FILE: &str = "/proc/self/timens_offsets";
    const SECOND: i128 = 1_000_000_000;
    let (inherited, mut lines) = (fs::read_to_string(FILE)?, String::new());
    for ((name, _), (then, now)) in CLOCKS.iter().zip(then.iter().zip(clocks())) {
        let line = inherited.lines().find_map(|it| it.strip_prefix(name)).unwrap_or_default();
        let old = line
            .split_whitespace()
            .flat_map(str::parse::<i128>)
            .fold(0, |sum, it| sum * SECOND + it);
        let offset = old + then.as_nanos() as i128 - now.as_nanos() as i128;
        lines += &format!("{name} {} {}\n", offset.div_euclid(SECOND), offset.rem_euclid(SECOND));
    }
    fs::write(FILE, lines)
}

pub fn last_pid() -> io::Result<i32> {
    fs::read_to_string(LAST_PID)?.trim().parse().map_err(io::Error::other)
}

pub fn set_last_pid(pid: i32) -> io::Result<()> {
    fs::write(LAST_PID, pid.to_string())
}

/// Scripts name files after their process id, so tasks must not all have the same.
pub fn spread_pids(seed: u64) -> io::Result<()> {
    let most: u64 =
        fs::read_to_string("/proc/sys/kernel/pid_max")?.trim().parse().map_err(io::Error::other)?;
    // Every node has at least these ids.
    let range = most.min(32768).saturating_sub(LOWEST_PID + 1).max(1);
    set_last_pid((LOWEST_PID + seed.wrapping_mul(1009) % range) as i32)
}

/// Makes the command's process have just these capabilities.
pub fn with_capabilities(command: &mut Command, wanted: CapabilitySet) -> &mut Command {
    let limit = move || {
        let own = thread::capabilities(None)?;
        thread::set_capabilities(
            None,
            thread::CapabilitySets { inheritable: own.permitted & wanted, ..own },
        )?;
        for one in (0..64)
            .map(|bit| CapabilitySet::from_bits_retain(1 << bit))
            .filter(|it| own.permitted.contains(*it))
        {
            match wanted.contains(one) {
                true => thread::configure_capability_in_ambient_set(one, true)?,
                false => thread::remove_capability_from_bounding_set(one)?,
            }
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(limit) }
}

/// Makes the namespaces, and ends.
pub fn try_out() -> io::Result<()> {
    match enter(Some(clocks()))? {
        Some(child)
            if nix::sys::wait::waitpid(child, None)?
                == nix::sys::wait::WaitStatus::Exited(child, 0) =>
        {
            Ok(())
        }
        Some(_) => std::process::exit(1),
        None => spread_pids(0),
    }
}

/// Whether this node allows the namespaces, or else why not and what would change that.
pub fn probe() -> Result<(), Problem> {
    let cause = match Command::new("/proc/self/exe").args([VERB, "probe"]).output() {
        Ok(it) if it.status.success() => return Ok(()),
        Ok(it) => last_lines(&String::from_utf8_lossy(&it.stderr), 1),
        Err(error) => error.to_string(),
    };
    let setting = |name: &str| fs::read_to_string(format!("/proc/sys/{name}")).unwrap_or_default();
    let hint = match () {
        () if cause.contains(NO_TIME) => "an administrator could install Linux 5.9 or later",
        () if setting("kernel/apparmor_restrict_unprivileged_userns").trim() == "1" => {
            "an administrator could give scavenge an AppArmor profile with the rule `userns,`"
        }
        () if setting("kernel/unprivileged_userns_clone").trim() == "0" => {
            "an administrator could set kernel.unprivileged_userns_clone to 1"
        }
        () => {
            "an administrator could allow user namespaces, as with user.max_user_namespaces above 0"
        }
    };
    Err(Problem::pool(cause.trim_start_matches("error: "), hint))
}
