//! Finding and signalling the processes of a command.
//!
//! Where /proc is mounted with `hidepid`, it hides even a user's own processes if they are setuid
//! or forbid core dumps. Their parents' lists of children still name them.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};
use scavenge_common::ids::JobId;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::steps;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

/// A process and its parent.
pub type PidAndParent = (i32, i32);

/// The task's scratch folder and its pilot's job, which its steps' variables name. A job that the
/// task submits has the first too.
pub type StepMark = (Text, JobId);

/// Whether /proc lists each thread's children. Kernels can be built without those lists.
static HAS_LISTS_OF_CHILDREN: LazyLock<bool> =
    LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

/// The most walks of the process tree, as one that keeps forking is never seen to be whole.
const MOST_WALKS: usize = 8;

/// The descendants of this process.
pub fn own() -> Vec<i32> {
    of(Pid::this().as_raw(), &BTreeSet::new())
}

/// All processes below `root`, parents before their children. Those in `spared` and below them are
/// left out. It may miss a process whose parent is just ending.
pub fn of(root: i32, spared: &BTreeSet<i32>) -> Vec<i32> {
    below(root, spared).into_iter().map(|(pid, _)| pid).collect()
}

/// As [`of`], for a signal that is sent only once. An orphan that one walk has missed is
/// among the children of `root`, a subreaper, in the next.
pub fn all_of(root: i32) -> Vec<PidAndParent> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    for walk in 0..MOST_WALKS {
        let known = found.len();
        found.extend(below(root, &BTreeSet::new()).into_iter().filter(|it| seen.insert(it.0)));
        if walk > 0 && found.len() == known {
            break;
        }
    }
    found
}

fn below(root: i32, spared: &BTreeSet<i32>) -> Vec<PidAndParent> {
    let mut known = if *HAS_LISTS_OF_CHILDREN { HashMap::new() } else { children_by_parent() };
    let (mut found, mut seen, mut next) = (vec![(root, root)], spared.clone(), 0);
    while let Some(&(parent, _)) = found.get(next) {
        let children = known.remove(&parent).into_iter().flatten().chain(listed_children(parent));
        found.extend(children.filter(|pid| seen.insert(*pid)).map(|pid| (pid, parent)));
        next += 1;
    }
    found.split_off(1)
}

fn listed_children(pid: i32) -> Vec<i32> {
    let threads = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten();
    let children = threads.flatten().flat_map(|thread| thread.children().unwrap_or_default());
    children.map(u32::cast_signed).collect()
}

fn children_by_parent() -> HashMap<i32, Vec<i32>> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for stat in all_processes().into_iter().flatten().flatten().flat_map(|it| it.stat()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    children
}

/// The processes of the Slurm steps that have this mark, oldest first.
/// They descend from Slurm's daemon, and not from the `srun` that asked for them.
pub fn of_steps((scratch, pilot): &StepMark) -> Vec<PidAndParent> {
    let is_marked = |process: &Process| {
        let variables = process.environ().unwrap_or_default();
        variables.get(OsStr::new("SCAVENGE_SCRATCH")).is_some_and(|it| it == scratch.os())
            && steps::is_in(*pilot, &variables)
    };
    let marked = all_processes().into_iter().flatten().flatten().filter(is_marked);
    let mut stats: Vec<_> = marked.flat_map(|process| process.stat()).collect();
    stats.sort_by_key(|stat| (stat.starttime, stat.pid));
    stats.into_iter().map(|stat| (stat.pid, stat.ppid)).collect()
}

/// Whether the process was started by `srun` or its shim, or descends from one that was.
pub fn is_in_a_step(pid: i32) -> bool {
    let variables = Process::new(pid).and_then(|process| process.environ()).unwrap_or_default();
    pid.cast_unsigned() != std::process::id() && steps::is_marked(variables.keys())
}

/// Whether the process is Slurm's own `srun`, and not the worker's shim for it.
pub fn is_step_launcher(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.exe()).is_ok_and(|file| steps::is_launcher(&file))
}

pub fn signal(pids: impl IntoIterator<Item = i32>, signal: Signal) {
    for pid in pids {
        let _ = kill(Pid::from_raw(pid), signal);
    }
}
