//! Ending the crawl of a job that is above its `memory.high`.
//!
//! Slurm sets that to the memory which was asked for, if `AllowedRAMSpace` is above 100. With no
//! swap, the kernel then pauses a process for up to two seconds after each 256 KiB that it takes, and
//! the limit at which it would kill is never reached. So the worker does what the kernel would do there.

use crate::node::gpu_usage::descends_from;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use scavenge_common::process::stat;
use scavenge_common::time::seconds;
use scavenge_common::tree;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// After this many seconds of pauses, the kernel will not find memory to take back.
const PATIENCE: u32 = 10;
/// Below this much above the limit, the kernel's pauses are shorter than 25 ms.
const HARMLESS_PERCENT: u64 = 2;

/// Watches `group` for as long as `kills` is in use, and counts there the processes that it kills.
pub fn watch(group: PathBuf, has_the_job: bool, kills: Weak<AtomicU64>) {
    std::thread::spawn(move || {
        let (mut pauses, mut slow_seconds) = (None, 0);
        while let Some(kills) = kills.upgrade() {
            let before = std::mem::replace(&mut pauses, pauses_in(&group));
            let is_slowed = pauses > before;
            // A pause can be longer than the time between two looks.
            slow_seconds = if is_above_its_limit(&group) == Some(true) {
                slow_seconds + u32::from(is_slowed)
            } else {
                0
            };
            let is_ours = |pid: &i32| has_the_job || descends_from(*pid, Pid::this().as_raw());
            if slow_seconds >= PATIENCE
                && let Some(pid) = largest_in(&group).filter(is_ours)
            {
                kills.fetch_add(1, SeqCst);
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
                slow_seconds = 0;
            }
            std::thread::sleep(seconds(1));
        }
    });
}

fn pauses_in(group: &Path) -> Option<u64> {
    let events = fs::read_to_string(group.join("memory.events")).ok()?;
    events.lines().find_map(|it| it.strip_prefix("high ")?.parse().ok())
}

fn is_above_its_limit(group: &Path) -> Option<bool> {
    let number = |name| fs::read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
    Some(number("memory.current")? / (100 + HARMLESS_PERCENT) > number("memory.high")? / 100)
}

fn largest_in(group: &Path) -> Option<i32> {
    let lists =
        tree::list(group).ok()?.into_iter().filter(|(path, _)| path.ends_with("cgroup.procs"));
    let pids = String::from_iter(lists.filter_map(|(path, _)| fs::read_to_string(path).ok()));
    let others =
        pids.lines().filter_map(|it| it.parse().ok()).filter(|it| *it != Pid::this().as_raw());
    others.filter_map(|pid| stat(pid).ok()).max_by_key(|it| it.rss).map(|it| it.pid)
}
