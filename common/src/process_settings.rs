//! What a process hands down besides its variables: its umask and its `ulimit`s.

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, umask};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessSettings {
    pub umask: u32,
    /// The soft limits, which are all that `sbatch` passes on.
    pub ulimits: BTreeMap<Ulimit, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ulimit {
    AddressSpace,
    Core,
    CpuTime,
    Data,
    FileSize,
    LockedMemory,
    OpenFiles,
    Processes,
    Stack,
}

impl ProcessSettings {
    /// This process's settings. Call it only while no other thread makes files: reading the umask
    /// changes it for a moment.
    pub fn current() -> Self {
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        let soft = |limit: Ulimit| Some((limit, getrlimit(limit.resource()).ok()?.0));
        Self { umask: mask.bits(), ulimits: Ulimit::ALL.into_iter().filter_map(soft).collect() }
    }
}

impl Ulimit {
    pub const ALL: [Self; 9] = [
        Self::AddressSpace,
        Self::Core,
        Self::CpuTime,
        Self::Data,
        Self::FileSize,
        Self::LockedMemory,
        Self::OpenFiles,
        Self::Processes,
        Self::Stack,
    ];

    pub fn resource(self) -> Resource {
        match self {
            Self::AddressSpace => Resource::RLIMIT_AS,
            Self::Core => Resource::RLIMIT_CORE,
            Self::CpuTime => Resource::RLIMIT_CPU,
            Self::Data => Resource::RLIMIT_DATA,
            Self::FileSize => Resource::RLIMIT_FSIZE,
            Self::LockedMemory => Resource::RLIMIT_MEMLOCK,
            Self::OpenFiles => Resource::RLIMIT_NOFILE,
            Self::Processes => Resource::RLIMIT_NPROC,
            Self::Stack => Resource::RLIMIT_STACK,
        }
    }
}
