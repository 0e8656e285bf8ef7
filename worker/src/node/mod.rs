//! The node that a worker runs on, and the job that it runs in: GPUs, memory, ports and signals.

pub mod cuda;
pub mod devices;
pub mod gpu_owners;
pub mod gpu_usage;
pub mod grace;
pub mod memory;
pub mod ports;
pub mod preemption;
pub mod signals;
pub mod ulimits;
pub mod variables;

use crate::machine::WarmId;
use devices::{Device, Devices};
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC, statfs};
use scavenge_common::environment::Environment;
use scavenge_common::ids::JobId;
use scavenge_common::process::host_name;
use scavenge_common::process_settings::ProcessSettings;
use scavenge_common::time::Timestamp;
use scavenge_deploy::types::Job;
use std::path::Path;
use std::path::PathBuf;
use ulimits::{USERS_OWN_ULIMITS, Ulimits};

/// What is the same for every task of a worker.
pub struct Node {
    pub name: String,
    /// The path under which tasks see their pool.
    pub pool_folder: PathBuf,
    pub devices: Vec<Device>,
    /// The variables that tasks take from the node instead of the submitter.
    pub variables: Environment,
    /// The variables that tasks take from the node if the submitter has none of that name.
    pub fallbacks: Environment,
    pub umask: u32,
    pub ulimits: Ulimits,
    /// The id of the worker's job, under any scheduler.
    pub pilot: Option<JobId>,
    /// The CPUs of the worker's job, under a scheduler that lets a job see all of the node's.
    pub unconfined_cpus: Option<u32>,
    /// The signals that the scheduler may send to every process of the worker's job, as a warning.
    pub warnings: Vec<i32>,
    pub job: Option<PilotJob>,
    /// The folder of the shims for a scheduler's commands.
    pub shims: PathBuf,
    /// The worker's private folder on the node's own disk.
    pub scratch: PathBuf,
    pub deadline: Option<Timestamp>,
    pub is_amd: bool,
    /// The variables that tell a task its GPUs.
    pub device_lists: Vec<&'static str>,
    /// The `CUDA_DEVICE_ORDER` under which the devices' numbers hold.
    pub device_order: Option<String>,
    /// The library that records which files tasks use, unless no folder here lets it be loaded.
    pub trace_library: Option<PathBuf>,
    /// Whether the worker is on another machine than the one that its tasks were submitted from.
    pub is_remote: bool,
}

/// The worker's job, under a scheduler whose commands tasks may call on it.
pub struct PilotJob {
    pub id: JobId,
    /// Set if the job is a pilot for job scripts, each of which has it to itself. These are the
    /// variables that say what it has.
    pub allocation: Option<Environment>,
    /// How many processes a step has unless it says, if that is more than one.
    pub processes: Option<u32>,
}

impl Node {
    /// The node as a process finds it that the user has started by hand, in this `job` if in any.
    pub fn new(
        pool: &Path,
        scratch: &Path,
        shims: PathBuf,
        devices: Devices,
        job: Option<&Job>,
    ) -> Self {
        let (variables, fallbacks) = variables::own_variables(job, false);
        Self {
            name: job.and_then(|it| it.node.clone()).unwrap_or_else(host_name),
            pool_folder: pool.to_owned(),
            device_order: devices.order.filter(|_| !devices.all.is_empty()),
            devices: devices.all,
            variables,
            fallbacks,
            umask: ProcessSettings::current().umask,
            ulimits: Ulimits::current(&USERS_OWN_ULIMITS),
            pilot: job.map(|it| it.id),
            unconfined_cpus: job.filter(|it| !it.is_slurms).and_then(|it| it.cpus),
            warnings: job.iter().flat_map(|it| it.warnings).map(|it| *it as i32).collect(),
            job: job.filter(|it| it.is_slurms).map(|it| PilotJob {
                id: it.id,
                allocation: None,
                processes: None,
            }),
            shims,
            scratch: scratch.to_owned(),
            deadline: None,
            is_amd: devices::is_amd(),
            device_lists: devices::lists(),
            trace_library: None,
            is_remote: false,
        }
    }

    /// A name in the node's scratch folder that nothing else has.
    pub fn fresh_path(&self, kind: &str) -> PathBuf {
        self.scratch.join(format!("{kind}.{:016x}", fastrand::u64(..)))
    }

    pub fn warm_folder(&self, warm: WarmId) -> PathBuf {
        self.scratch.join(format!("warm.{}", warm.0))
    }
}

/// Whether this folder is known to be on one of the node's own disks, or in its memory.
pub fn is_local(folder: &Path) -> bool {
    let local = [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC];
    statfs(folder).is_ok_and(|it| local.contains(&it.filesystem_type()))
}
