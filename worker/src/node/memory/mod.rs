//! How much memory the worker has, and which commands have run out of it or of their GPU's.
//!
//! The kernel counts its kills for the whole job, and does not say whose process it took.

mod cgroup;
mod colleagues;
mod throttle;

use crate::machine::{Exit, Status};
use cgroup::Cgroup;
use colleagues::Colleagues;
use nix::libc::SIGKILL;
use parking_lot::Mutex;
use procfs::{Current, Meminfo};
use scavenge_common::spec::CONTINUE;
use scavenge_common::verdict::{Failure, MemoryShortage};
use scavenge_deploy::types::Job;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// What CUDA, HIP, OpenCL and the frameworks on them print, in lower case.
const GPU_SHORTAGES: [&str; 12] = [
    "cuda out of memory",
    "cuda error: out of memory",
    "cuda_error_out_of_memory",
    "cudaerrormemoryallocation",
    "cublas_status_alloc_failed",
    "hip out of memory",
    "hiperroroutofmemory",
    "cupy.cuda.memory.outofmemoryerror",
    "resource_exhausted: out of memory",
    "oom when allocating tensor",
    "out of memory on device",
    "cl_mem_object_allocation_failure",
];

pub struct Memory {
    /// The worker's memory limit, in MiB.
    pub limit: Option<u32>,
    cgroup: Option<Cgroup>,
    /// Whether only tasks are in the worker's cgroup, so that every kill is one of theirs.
    is_exclusive: bool,
    colleagues: Option<Colleagues>,
    /// How many processes the worker has killed for memory itself.
    own_kills: Arc<AtomicU64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_watch: u64,
    /// For each running command, the most others that have run beside it.
    neighbours: BTreeMap<u64, u32>,
    /// The kills up to this count are known to have ended some command.
    explained: u64,
}

/// Watches for kills for memory while one command runs.
pub struct MemoryWatch<'a> {
    memory: &'a Memory,
    id: u64,
    kills_before: u64,
}

impl Memory {
    /// Finds the worker's memory limit, and nothing of kills.
    pub fn limit(job: Option<&Job>) -> Option<u32> {
        let installed = Meminfo::current().ok().map(|it| it.mem_total);
        let usable = Cgroup::own(false).and_then(|it| it.limit).into_iter().chain(installed).min();
        job.and_then(|job| job.memory).or(usable.and_then(|bytes| u32::try_from(bytes >> 20).ok()))
    }

    /// Starts to watch the worker's memory. `is_guest` is true if the worker runs beside the user's own
    /// processes. `folder` is the worker's own on the node.
    pub fn find(job: Option<&Job>, is_a_pilot: bool, is_guest: bool, folder: &Path) -> Self {
        let (has_the_job, own_kills) = (is_a_pilot && !is_guest, Arc::default());
        let (cgroup, installed) =
            (Cgroup::own(has_the_job), Meminfo::current().ok().map(|it| it.mem_total));
        let is_enforced = cgroup
            .as_ref()
            .and_then(|it| it.limit)
            .is_some_and(|it| installed.is_none_or(|all| it < all));
        let is_exclusive = job.is_some() && is_enforced && !is_guest;
        if let Some(group) =
            cgroup.as_ref().and_then(|it| it.throttled.clone()).filter(|_| is_exclusive)
        {
            throttle::watch(group, has_the_job, Arc::downgrade(&own_kills));
        }
        let name = cgroup.as_ref().and_then(Cgroup::name).filter(|_| !has_the_job);
        let colleagues = name.map(|it| Colleagues::join(folder.join(it)));
        Self {
            limit: Self::limit(job),
            is_exclusive,
            cgroup,
            colleagues,
            own_kills,
            state: Mutex::default(),
        }
    }

    pub fn watch(&self) -> MemoryWatch<'_> {
        let mut state = self.state.lock();
        let (id, others) = (state.last_watch + 1, state.neighbours.len() as u32);
        state.neighbours.insert(id, 0);
        state.neighbours.values_mut().for_each(|most| *most = others.max(*most));
        state.last_watch = id;
        MemoryWatch { memory: self, id, kills_before: self.kills() }
    }

    /// How many processes have been killed for memory, where each must have been a task's.
    pub fn kills_of_tasks(&self) -> u64 {
        if self.is_exclusive { self.kills() } else { 0 }
    }

    fn kills(&self) -> u64 {
        self.cgroup.as_ref().and_then(Cgroup::kills).unwrap_or(0) + self.own_kills.load(SeqCst)
    }
}

impl MemoryWatch<'_> {
    /// Marks the exit if a kill for memory explains it, or may have spoilt it. `idle` is the number
    /// of warm processes that hold memory between their tasks.
    pub fn judge(self, exit: &mut Exit, idle: u32) {
        let own_kills = self.memory.own_kills.load(SeqCst);
        let (kills, mut state) = (self.memory.kills(), self.memory.state.lock());
        let colleagues = self.memory.colleagues.as_ref();
        let by_others =
            colleagues.filter(|_| kills > self.kills_before).and_then(Colleagues::explained);
        let explained =
            state.explained.max(self.kills_before).max(by_others.map_or(0, |it| it + own_kills));
        let is_victim = match exit.status {
            Status::Signal(SIGKILL) | Status::Code(137) | Status::KeeperLost => {
                kills > self.kills_before
            }
            // A script goes on after one of its programs is killed. Slurm fails such a job too.
            Status::Code(0 | CONTINUE) => kills > explained && self.memory.is_exclusive,
            Status::Code(_) | Status::Signal(_) | Status::Failed(_) => kills > explained,
            _ => false,
        };
        let Some(limit) = self.memory.limit.filter(|_| is_victim) else { return };
        match exit.status {
            // The kill may have been another worker's, so this task is not known to be too large.
            Status::Code(0 | CONTINUE) if by_others.is_some() => {
                exit.status = Status::Failed(Failure::KillNearby);
                return;
            }
            Status::Code(1..=136 | 138..) if by_others.is_some() => return,
            Status::Code(0 | CONTINUE) | Status::KeeperLost => {
                exit.status = Status::Signal(SIGKILL)
            }
            // One command can lose several processes at once.
            _ => {
                state.explained = kills;
                colleagues.into_iter().for_each(|it| it.tell(kills - own_kills));
            }
        }
        let others = state.neighbours.get(&self.id).map_or(0, |others| others + idle);
        exit.details.shortage =
            Some(MemoryShortage::Memory { limit, peak: exit.details.peak_memory, others });
    }
}

impl Drop for MemoryWatch<'_> {
    fn drop(&mut self) {
        self.memory.state.lock().neighbours.remove(&self.id);
    }
}

/// Whether a failed command's log tail says that its GPU had no memory left.
pub fn names_gpu_out_of_memory(log_tail: &str) -> bool {
    let words = log_tail.to_lowercase();
    GPU_SHORTAGES.iter().any(|sign| words.contains(sign))
}
