//! Finding and signalling every descendant of this process.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use scavenge_common::process::Stat;
use std::collections::{BTreeSet, HashMap};

/// Parents come before their children. The processes in `spared` and those below them are left out.
pub fn descendants(spared: &BTreeSet<i32>) -> Vec<i32> {
    // Looking through /proc is slow on a busy node.
    let any_child = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if matches!(waitid(WaitId::All, any_child), Err(rustix::io::Errno::CHILD)) {
        return Vec::new();
    }
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|it| it.parse().ok()) else { continue };
        if let (Ok(stat), false) = (Stat::of(pid), spared.contains(&pid)) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children.remove(&parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// Whether it serves a container's image. It would end at a warning, while the task still reads.
pub fn is_a_mount(pid: i32) -> bool {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    ["squashfuse", "fuse-overlayfs", "fuse2fs", "gocryptfs"].iter().any(|it| name.starts_with(it))
}

pub fn signal(pids: &[i32], signal: Signal) {
    for &pid in pids {
        let _ = kill(Pid::from_raw(pid), signal);
    }
}
