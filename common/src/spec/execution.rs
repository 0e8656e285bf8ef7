//! How a task's processes are started, and where.

use super::flags::{Flags, show};
use crate::ids::Name;
use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};

const MOST_MEMBERS: i64 = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
#[group(skip)]
pub struct Execution {
    /// Start the command once for each seat, and send it task after task, as scavenge.tasks() in Python expects
    #[arg(long)]
    pub warm: bool,
    /// Run tasks that share a GPU under NVIDIA's MPS, each limited to its share
    #[arg(long)]
    pub mps: bool,
    /// When no task waits, run a second copy of each running task on another worker, and keep the first to finish; only for programs that write to {out} alone
    #[arg(long, conflicts_with_all = ["saves", "rounds", "until", "gang", "makes", "max_running"])]
    #[serde(rename = "races", skip_serializing_if = "std::ops::Not::not")]
    pub race: bool,
    /// Run N copies of the command together, with --gpus each, as for PyTorch DDP
    #[arg(long, value_name = "N", conflicts_with = "warm")]
    #[arg(value_parser = value_parser!(u32).range(1..=MOST_MEMBERS))]
    pub gang: Option<u32>,
    /// Give tasks their pilot's SLURM_JOB_ID, for sites that make a scratch folder for each job
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pilot_job_id: bool,
    /// Do not watch which files the tasks use; only those that the command and the input name are checked later
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_trace: bool,
}

/// Which workers may run a task. The coordinator sets it from a submission's placement.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Affinity {
    pub fleet: Option<Name>,
    /// Whether the worker of `run --local`, which may be on a login node, may run the task too.
    pub local: bool,
}

impl Execution {
    /// How many seats an attempt holds.
    pub fn members(&self) -> u32 {
        self.gang.unwrap_or(1)
    }

    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { warm, mps, race, gang, pilot_job_id, no_trace } = self);
    }
}

impl Affinity {
    pub fn on_fleet(name: Name) -> Self {
        Self { fleet: Some(name), local: false }
    }

    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { fleet, local } = self);
    }
}
