//! Which of a command's processes a warning signal goes to.
//!
//! It goes to all but those whose death would keep another from saving. Nothing here sends it.

use nix::libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use procfs::process::{FDPermissions, FDTarget, Process};
use scavenge_common::process::{SHELLS, is_over};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The programs that serve a container's image, and would end while the task still reads.
const MOUNTS: [&str; 4] = ["squashfuse", "fuse-overlayfs", "fuse2fs", "gocryptfs"];
const LOADERS: [&str; 2] = ["pt_data_worker", "torch_shm_manag"];
/// `timeout` and `torchrun` pass the signal to whole process groups, loaders and all. `srun` turns
/// it into SIGKILL. In older PyTorch, `torchrun` is known only by its arguments.
const RELAYS: [&str; 3] = ["timeout", "pt_elastic", "srun"];
const RELAYS_IN_PYTHON: [&str; 4] =
    ["torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate"];
/// Words that appear in the arguments of the workers that Python's process pools start afresh.
const POOL_MODULES: [&str; 2] = ["multiprocessing", "loky"];

#[derive(Clone, Default)]
pub struct Candidate {
    pub pid: i32,
    pub parent: i32,
    name: String,
    program: PathBuf,
    arguments: Vec<String>,
    /// A bit for each signal that the process has a handler for, or blocks in order to wait for it.
    handled: u64,
    /// The pipe that is the process's standard input.
    reads: Option<u64>,
    writes: Vec<u64>,
}

/// Why a process is not signalled, or not yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignalExemption {
    Mount,
    /// The process feeds another, which raises an error the moment that this one dies.
    Loader,
    /// The process would die of the signal, and works for one that handles it.
    Helper,
    /// The process would pass the signal on, so those below it are signalled directly instead.
    Relay,
    /// The process would die of the signal, and take along the ranks that it has started, which
    /// handle it.
    Launcher,
    /// The process would die of the signal, and so would one that prints to it while it saves.
    Reader,
}

impl Candidate {
    /// Reads a process from /proc. `None` if it has ended. Of one that /proc hides, only the ids
    /// are known.
    pub fn read(pid: i32, parent: i32) -> Option<Self> {
        let Ok((stat, process)) = Process::new(pid).and_then(|it| Ok((it.stat()?, it))) else {
            let exists = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None).is_ok();
            return exists.then(|| Self { pid, parent, ..Self::default() });
        };
        let (mut reads, mut writes) = (None, Vec::new());
        for file in process.fd().into_iter().flatten().flatten() {
            match file.target {
                FDTarget::Pipe(pipe) if file.mode().contains(FDPermissions::WRITE) => {
                    writes.push(pipe)
                }
                FDTarget::Pipe(pipe) if file.fd == 0 => reads = Some(pipe),
                _ => {}
            }
        }
        (!is_over(&stat)).then(|| Self {
            pid,
            parent,
            name: stat.comm,
            program: process.exe().unwrap_or_default(),
            arguments: process.cmdline().unwrap_or_default(),
            handled: stat.sigcatch | stat.blocked,
            reads,
            writes,
        })
    }

    pub fn handles(&self, signal: i32) -> bool {
        (1..=64).contains(&signal) && self.handled >> (signal - 1) & 1 == 1
    }

    /// Whether the process is a fork of `parent`, or a pool's worker that runs the same
    /// interpreter.
    fn is_fork_of(&self, parent: &Self) -> bool {
        let names_a_pool = |word: &String| POOL_MODULES.iter().any(|it| word.contains(it));
        self.program == parent.program
            && !SHELLS.iter().any(|shell| self.program.ends_with(shell))
            && (self.arguments == parent.arguments || self.arguments.iter().any(names_a_pool))
    }

    /// In older PyTorch a loader has no name, and is known by the faults that it handles.
    /// Python's `faulthandler` handles SIGILL too.
    fn is_a_loader_of(&self, parent: &Self) -> bool {
        let has_its_handlers = [SIGBUS, SIGFPE, SIGSEGV].iter().all(|it| self.handles(*it));
        LOADERS.contains(&&*self.name)
            || (has_its_handlers && !self.handles(SIGILL) && self.is_fork_of(parent))
    }

    fn is_a_relay(&self) -> bool {
        let is_python =
            self.program.file_name().is_some_and(|it| it.as_bytes().starts_with(b"python"));
        let script = self.arguments.iter().skip(1).find(|word| !word.starts_with('-'));
        let names_one =
            |word: &String| RELAYS_IN_PYTHON.iter().any(|it| Path::new(word).ends_with(it));
        RELAYS.contains(&&*self.name) || (is_python && script.is_some_and(names_one))
    }
}

/// The signal exemptions in `family`, which has parents before their children. An orphan serves
/// nobody, and so is not exempt as a helper.
pub fn exemptions_of(family: &[Candidate], signal: i32) -> BTreeMap<i32, SignalExemption> {
    let mut exemptions = BTreeMap::new();
    for member in family {
        let parent = family.iter().find(|it| it.pid == member.parent);
        let inherited = exemptions.get(&member.parent).copied();
        let has_children = || family.iter().any(|it| it.parent == member.pid);
        let exemption = if MOUNTS.iter().any(|it| member.name.starts_with(it)) {
            SignalExemption::Mount
        } else if inherited == Some(SignalExemption::Loader)
            || parent.is_some_and(|parent| member.is_a_loader_of(parent))
        {
            SignalExemption::Loader
        } else if member.is_a_relay() && has_children() {
            SignalExemption::Relay
        } else if !member.handles(signal)
            && (inherited == Some(SignalExemption::Helper)
                || parent.is_some_and(|it| it.handles(signal) && member.is_fork_of(it)))
        {
            SignalExemption::Helper
        } else {
            continue;
        };
        exemptions.insert(member.pid, exemption);
    }
    exempt_launchers(family, signal, &mut exemptions);
    exempt_readers(family, signal, &mut exemptions);
    exemptions
}

/// Exempts the parents of ranks, as `torch.multiprocessing.spawn` has its ranks interrupted when
/// their parent dies.
fn exempt_launchers(
    family: &[Candidate],
    signal: i32,
    exemptions: &mut BTreeMap<i32, SignalExemption>,
) {
    for child in family.iter().rev() {
        let Some(parent) = family.iter().find(|it| it.pid == child.parent) else { continue };
        let leads_to_a_rank = match exemptions.get(&child.pid) {
            None => child.handles(signal),
            Some(exemption) => *exemption == SignalExemption::Launcher,
        };
        let is_exposed =
            matches!(exemptions.get(&parent.pid), None | Some(SignalExemption::Helper));
        if leads_to_a_rank && is_exposed && !parent.handles(signal) && child.is_fork_of(parent) {
            exemptions.insert(parent.pid, SignalExemption::Launcher);
        }
    }
}

/// Exempts readers such as `tee`, and whatever follows them in a pipeline.
fn exempt_readers(
    family: &[Candidate],
    signal: i32,
    exemptions: &mut BTreeMap<i32, SignalExemption>,
) {
    let mut survivors: Vec<&Candidate> = family.iter().filter(|it| it.handles(signal)).collect();
    while let Some(writer) = survivors.pop() {
        for reader in family.iter().filter(|it| !it.handles(signal)) {
            let is_fed = reader.reads.is_some_and(|pipe| writer.writes.contains(&pipe));
            if is_fed && !exemptions.contains_key(&reader.pid) {
                exemptions.insert(reader.pid, SignalExemption::Reader);
                survivors.push(reader);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use SignalExemption::*;
    use nix::libc::SIGTERM;

    const FAULTS: [i32; 4] = [SIGBUS, SIGFPE, SIGSEGV, SIGTERM];

    /// Each process is given as its parent's position from 1, its command line, and the signals
    /// that it handles.
    fn exemptions(family: &[(i32, &str, &[i32])]) -> Vec<Option<SignalExemption>> {
        let member = |(pid, (parent, line, handled)): (i32, &(i32, &str, &[i32]))| {
            let arguments: Vec<String> = line.split(' ').map(Into::into).collect();
            let handled = handled.iter().map(|signal| 1 << (signal - 1)).sum();
            let (name, program) = (arguments[0].clone(), arguments[0].clone().into());
            Candidate {
                pid,
                parent: *parent,
                name,
                program,
                arguments,
                handled,
                ..Candidate::default()
            }
        };
        let members: Vec<Candidate> = (1..).zip(family).map(member).collect();
        let found = exemptions_of(&members, SIGTERM);
        members.iter().map(|it| found.get(&it.pid).copied()).collect()
    }

    #[test]
    fn a_loader_with_no_name_is_told_from_a_rank_by_its_handlers() {
        let family = [
            (0, "python a.py", &[SIGTERM][..]),
            (1, "python a.py", &FAULTS),
            (2, "ffmpeg", &[SIGTERM]),
            (1, "python a.py", &[SIGTERM]),
            (1, "python a.py", &[SIGBUS, SIGFPE, SIGSEGV, SIGILL, SIGTERM]),
            (0, "python a.py", &FAULTS),
        ];
        assert_eq!(exemptions(&family), [None, Some(Loader), Some(Loader), None, None, None]);
    }

    #[test]
    fn a_helper_is_sheltered_only_below_a_program_that_handles_the_signal() {
        let family = [
            (0, "bash job", &[SIGTERM][..]),
            (1, "bash job", &[]),
            (2, "python a.py", &[SIGTERM]),
            (3, "python -c multiprocessing.forkserver", &[]),
            (4, "python -c multiprocessing.forkserver", &[]),
            (3, "python b.py", &[]),
            (6, "python b.py", &[]),
        ];
        assert_eq!(exemptions(&family), [None, None, None, Some(Helper), Some(Helper), None, None]);
    }

    #[test]
    fn a_launcher_is_sheltered_for_a_rank_and_not_for_a_loader() {
        let family = [
            (0, "python a.py", &[][..]),
            (1, "python -c multiprocessing.forkserver", &[]),
            (2, "python -c multiprocessing.forkserver", &[SIGTERM]),
            (0, "python b.py", &[]),
            (4, "python b.py", &FAULTS),
        ];
        assert_eq!(exemptions(&family), [Some(Launcher), Some(Launcher), None, None, Some(Loader)]);
    }

    #[test]
    fn a_relay_is_signalled_only_when_nothing_is_below_it() {
        let family = [
            (0, "timeout 1h python", &[SIGTERM][..]),
            (1, "python -m torch.distributed.run a.py", &[SIGTERM]),
            (2, "python a.py", &[]),
            (0, "python3.11 /env/bin/torchrun a.py", &[SIGTERM]),
            (4, "bash wrap torchrun", &[SIGTERM]),
            (5, "python3.11 /env/bin/torchrun a.py", &[SIGTERM]),
        ];
        assert_eq!(exemptions(&family), [Some(Relay), Some(Relay), None, Some(Relay), None, None]);
    }
}
