//! What any scheduler is asked, and what its answers mean.

use nix::sys::signal::Signal;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::problem::Problem;
use scavenge_common::seats::Needs;

use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;

/// What a worker logs when it is told to go, so that a pilot evicted before it could connect is
/// not taken for a broken one.
pub const WARNED: &str = "warned that this worker is about to end";

/// What the user has asked of a fleet.
pub struct FleetRequest<'a> {
    /// Each option's name and value, in order.
    pub options: Vec<(&'static str, String)>,
    pub needs: Needs,
    /// The fleet's spec so far, if it has one.
    pub earlier: Option<&'a FleetSpec>,
    /// How long each task may take, from which a pilot's time limit follows unless it is given.
    pub time_for: Option<Duration>,
    /// Whether the tasks are job scripts. Each pilot is then one job's allocation, and runs one
    /// task at a time.
    pub runs_job_scripts: bool,
    /// The pool's folder, or the nearest above it that exists.
    pub folder: &'a Path,
}

impl FleetRequest<'_> {
    pub fn values<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |it| it.0 == option).map(|it| it.1.as_str())
    }

    pub fn value(&self, option: &'static str) -> Option<&str> {
        self.values(option).last()
    }

    /// `parse` says how such a value is written.
    pub fn read<T>(
        &self,
        option: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let read = |text| {
            parse(text)
                .map_err(|hint| Problem::usage(format!("cannot read --{option} {text}"), hint))
        };
        self.value(option).map(read).transpose()
    }
}

/// One pilot to submit.
#[derive(Clone, Debug, PartialEq)]
pub struct PilotOrder {
    pub fleet: Name,
    pub spec: FleetSpec,
    /// Nodes to keep off.
    pub exclude: Vec<String>,
    /// The shortest lifetime that would still be of use, if that is known.
    pub shortest: Option<Duration>,
    /// The memory to ask for, in MiB, if the pilot needs more than its fleet's options give.
    pub memory: Option<u32>,
    /// For a standby, the time that must pass before it starts. It also waits until the fleet has
    /// no running pilot and no older one.
    pub standby: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// The pool's pilots, with those that ended lately.
    pub pilots: Vec<ListedJob>,
    /// Whether any job of this user's is queued or running.
    pub has_live_jobs: bool,
    /// Whether a job that the listing lacks has surely ended. Other listings may be out of date.
    pub is_exact: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedJob {
    pub job: JobId,
    pub fleet: Name,
    pub state: JobState,
    /// Whether the job's grace time has started, whatever its state says.
    pub preempted: bool,
    /// Whether the job waits for the fleet's other pilots to end.
    pub is_standby: bool,
    /// Whether the job is pending again, after it has run.
    pub is_requeued: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    /// The job waits to start. The delay says why, once the scheduler has a reason.
    Pending(Option<Delay>),
    /// The job has a node, which is being powered up.
    Booting,
    Running,
    Suspended,
    /// The job's processes are being ended.
    Ending,
    Over(JobEnd),
}

/// Why a job has not started.
#[derive(Clone, Debug, PartialEq)]
pub struct Delay {
    /// The reason, in the scheduler's words.
    pub reason: String,
    pub kind: DelayKind,
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DelayKind {
    /// The job's turn comes in the normal course of things.
    Passing,
    /// The delay passes, but may take days.
    Lasting,
    NeedsAPerson,
    /// This job will not start, but another like it may.
    Unstartable,
    /// The job has run, and was then held. Another may fare better.
    Held,
    /// The job was held for using more memory than it had asked for.
    OutOfMemory,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobEnd {
    Preempted,
    Cancelled,
    TimeLimit,
    NodeFailed,
    /// The job's host does not answer, so the job may yet come back.
    Unreachable,
    /// The job's script ended, well or badly, or never started.
    Exited,
}

/// Why a call failed, in the scheduler's words.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The user may have no more jobs until one has ended.
    AtLimit(String),
    NotNow(String),
    /// No clear answer came, so the call may have taken effect all the same.
    Unanswered(String),
    /// The same call will fail again.
    Rejected(String),
}

impl Refusal {
    pub fn message(&self) -> &str {
        let (Self::AtLimit(message)
        | Self::NotNow(message)
        | Self::Unanswered(message)
        | Self::Rejected(message)) = self;
        message
    }
}

/// The job that this process runs in.
#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    pub node: Option<String>,
    pub cpus: Option<u32>,
    /// The job's memory, in MiB.
    pub memory: Option<u32>,
    pub processes: Option<u32>,
    /// The node's own numbers for the job's GPUs. With `ConstrainDevices` the device list counts
    /// from 0 in every job, so only these tell one card from another.
    pub gpu_numbers: Vec<String>,
    pub gpus: Gpus,
    /// How often the job has been started before under this id.
    pub restarts: u32,
    /// The signals that warn of the job's end, beside SIGTERM and SIGINT.
    pub warnings: &'static [Signal],
    /// Whether a pilot's variable of this name is the site's, and so outranks the submitter's.
    pub comes_from_the_site: fn(&str) -> bool,
    /// Whether this is a Slurm job, on which its tasks may call Slurm's commands.
    pub is_slurms: bool,
}

impl Job {
    /// A job of which only the id is known.
    pub fn plain(id: JobId) -> Self {
        Self {
            id,
            node: None,
            cpus: None,
            memory: None,
            processes: None,
            gpu_numbers: Vec::new(),
            gpus: Gpus::Visible,
            restarts: 0,
            warnings: &[],
            comes_from_the_site: |_| false,
            is_slurms: false,
        }
    }
}

/// Which GPUs a job has been given.
#[derive(Clone, Debug, PartialEq)]
pub enum Gpus {
    /// The GPUs in `CUDA_VISIBLE_DEVICES`, or none if that is not set.
    Visible,
    /// The GPUs in this list, which has commas between them.
    Named(String),
    /// The job has no allocation, and is a guest on the whole machine.
    OfTheMachine,
}

/// What a task asks of the job that it takes for its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobAction {
    Cancel,
    Requeue,
    Signal(i32, SignalScope),
    /// The task is starting a real step, which Slurm signals directly.
    Step,
    /// A job script is starting a step in its own seat.
    OwnStep,
    /// A job script asks whether it may submit a job. It gets no answer if it may not.
    Submit {
        /// Whether Slurm has just said that the pilot is being preempted.
        is_preempted: bool,
    },
    /// A job script has submitted itself as another job.
    Resubmitted,
}

/// Which of a task's processes a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SignalScope {
    /// The command's own process, which stands for the batch shell.
    Top,
    /// The processes that catch the signal, which stand for the steps.
    Catchers,
    /// The processes that a job script has started with `srun`.
    Steps,
    All,
}

pub enum TimeStatus {
    /// The job's grace time has started already.
    Preempted,
    /// The time until the job ends. `None` if it has no limit, or the scheduler does not say.
    TimeLeft(Option<Duration>),
}

/// The state of a probe, which is a job that `doctor` submits.
pub struct ProbeState {
    /// The scheduler's own word for the state.
    pub word: String,
    pub delay: Option<Delay>,
}

/// One way to ask for one type of GPU in one partition, or on one host.
#[derive(Serialize)]
pub struct Offer {
    pub partition: String,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub gpu_type: Option<String>,
    #[serde(flatten)]
    pub counts: GpuCounts,
    pub time_limit_seconds: Option<u64>,
    pub preemption: Option<Preemption>,
    /// The fleet options of a pilot with one such GPU.
    pub options: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct GpuCounts {
    pub gpus: u64,
    /// The free GPUs that have a free CPU and free memory beside them.
    pub free_gpus: u64,
    /// The free CPUs on the nodes that have such free GPUs.
    pub free_cpus: u64,
    pub free_megabytes: u64,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Preemption {
    pub mode: String,
    pub grace_seconds: u32,
}

/// What a machine has, as its `scavenge inventory` prints it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    pub gpus: u32,
    /// The GPUs that no process is using.
    pub free_gpus: u32,
    pub model: Option<String>,
    pub cpus: u32,
    pub megabytes: Option<u32>,
}
