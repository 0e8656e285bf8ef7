//! Finding out what a worker has, before it starts to serve.

use crate::attempt::Runner;
use crate::job_script::shims::ShimServer;
use crate::keeper::Keepers;
use crate::machine::Config;
use crate::node::devices::{self, Device, Devices};
use crate::node::gpu_owners::{OwnerWatch, gpus_of};
use crate::node::gpu_usage::GpuMonitors;
use crate::node::memory::Memory;
use crate::node::preemption::PreemptionCheck;
use crate::node::signals::Signals;
use crate::node::ulimits::{USERS_OWN_ULIMITS, Ulimits};
use crate::node::variables::own_variables;
use crate::node::{Node, PilotJob};
use crate::pool_link::{NextStandby, PoolLink};
use crate::serve;
use crate::workspace::Workspaces;
use scavenge_common::environment::Environment;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::{JobId, Name};
use scavenge_common::node_dir::NodeDir;
use scavenge_common::pool::Pool;
use scavenge_common::problem::Problem;
use scavenge_common::process::{ProcessId, host_name};
use scavenge_common::process_settings::{ProcessSettings, Ulimit};
use scavenge_common::protocol::worker::WorkerInfo;
use scavenge_common::seats::Capacity;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::slurm::variables::is_of_the_allocation;
use scavenge_deploy::types::{Gpus, Inventory, Job, TimeStatus, WARNED};

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;

/// The idle time that ends a worker in a job that the user submitted, unless `--idle-exit` says
/// otherwise.
const IDLE_EXIT_IN_A_JOB: Duration = seconds(300);

pub struct Settings {
    pub devices: Option<String>,
    pub slots: Option<u32>,
    pub time: Option<Duration>,
    pub idle_exit: Option<Duration>,
    pub fleet: Option<Name>,
    pub pilot: bool,
    pub local: bool,
    pub expect_gpus: bool,
    pub heal: bool,
    /// Set if the worker was submitted as the standby of a fleet with these options.
    pub standby_of: Option<FleetSpec>,
    pub cache_bytes: Option<u64>,
    /// If set, the worker keeps off a GPU that another process uses, until it has been idle this
    /// long.
    pub yields: Option<Duration>,
}

pub async fn run(pool: Pool, settings: Settings) -> anyhow::Result<()> {
    let job = Job::current();
    let signals = Signals::listen(job.as_ref().map_or(&[], |job| job.warnings))?;
    let pool_link = Arc::new(PoolLink::new(pool.clone()));
    if pool_link.is_stopped() {
        tracing::info!("leaving: the pool is stopped; `scavenge resume` undoes that");
        return Ok(());
    }
    let successor = match settings.fleet.clone().zip(settings.standby_of.clone()) {
        Some((fleet, spec)) => NextStandby::if_needed(&pool_link, fleet, spec).await,
        None => None,
    };
    let outcome =
        work(pool, pool_link, settings, job, signals, successor.as_ref().map(|it| it.job)).await;
    if let (Err(_), Some(successor)) = (&outcome, successor) {
        successor.cancel().await;
    }
    outcome
}

async fn work(
    pool: Pool,
    pool_link: Arc<PoolLink>,
    settings: Settings,
    job: Option<Job>,
    mut signals: Signals,
    successor: Option<JobId>,
) -> anyhow::Result<()> {
    let umask = ProcessSettings::current().umask;
    let node = job.as_ref().and_then(|job| job.node.clone()).unwrap_or_else(host_name);
    let Devices { all: devices, order } =
        devices::discover(settings.devices.as_deref(), job.as_ref())?;
    let was_granted_gpus = job.as_ref().is_some_and(|job| !job.gpu_numbers.is_empty());
    if devices.is_empty()
        && (settings.expect_gpus || (was_granted_gpus && settings.devices.is_none()))
    {
        return Err(missing_gpus(&node, job.as_ref()).into());
    }
    if devices.is_empty() && job.as_ref().is_some_and(|job| !job.is_slurms) && !settings.pilot {
        tracing::info!(
            "this job names no GPUs as its own, so none is used; --devices can name them"
        );
    }
    let owner_watch =
        settings.yields.map(|rest| OwnerWatch::new(&devices, rest)).transpose()?.flatten();

    let keepers = Keepers::new()?;
    let grace = job.as_ref().and_then(Job::listen_for_grace);
    let (time_status, may_fall) = match &job {
        None => (TimeStatus::TimeLeft(None), USERS_OWN_ULIMITS.into()),
        Some(job) => tokio::select! {
            both = async { tokio::join!(job.time_status(), propagated_ulimits(job)) } => both,
            () = signals.next() => (TimeStatus::Preempted, Vec::new()),
        },
    };
    let TimeStatus::TimeLeft(time_left) = time_status else {
        tracing::info!("leaving: {WARNED}");
        return Ok(());
    };
    let lifetime = time_left.into_iter().chain(settings.time).min();
    let ends = lifetime.map(|lifetime| Timestamp::now() + lifetime);
    let is_guest = settings.local || job.as_ref().is_some_and(|job| job.gpus == Gpus::OfTheMachine);
    let gpu_monitors = GpuMonitors::default();
    let info = WorkerInfo {
        node,
        devices: devices.iter().map(|device| device.name.clone()).collect(),
        capacity: capacity(&devices, settings.slots, job.as_ref()),
        lifetime,
        fleet: settings.fleet,
        pilot: if settings.pilot { job.as_ref().map(|job| job.id) } else { None },
        restarts: job.as_ref().map_or(0, |job| job.restarts),
        local: settings.local,
        process: ProcessId::current(),
        successor,
        card_memory: gpu_monitors.card_memory(&devices).await,
        image_kind: image_kind(devices.clone()).await,
    };
    tracing::info!("worker on {} with {}", info.node, info.capacity);
    let scratch = NodeDir::new()?;
    scratch.sweep();
    let memory = Memory::find(job.as_ref(), settings.pilot, is_guest, scratch.path());
    let config = Config {
        cache_bytes: settings.cache_bytes.unwrap_or_else(|| usual_cache(scratch.path())),
        info,
        ends,
        idle_exit: settings.idle_exit.or(job.as_ref().map(|_| IDLE_EXIT_IN_A_JOB)),
        heals: settings.heal,
        lease: pool_link.lease(),
    };

    let (events, happened) = unbounded_channel();
    let shims = ShimServer::open(events.clone())?;
    owner_watch.into_iter().for_each(|owner_watch| owner_watch.start(events.clone()));
    let (variables, fallbacks) =
        own_variables(job.as_ref().filter(|_| !settings.local), settings.pilot);
    // Numbers mean nothing without NVIDIA's cards.
    let order = order.filter(|_| config.info.card_memory.iter().any(|it| *it > 0));
    let devices = Devices { all: devices, order };
    let node = Node {
        variables,
        fallbacks,
        umask,
        ulimits: Ulimits::current(&may_fall),
        job: job.as_ref().filter(|job| job.is_slurms).map(|job| PilotJob {
            id: job.id,
            allocation: (settings.pilot && settings.slots == Some(1))
                .then(|| Environment::current(is_of_the_allocation)),
            // In the user's own job, those processes may be the workers themselves.
            processes: job.processes.filter(|count| *count > 1 && settings.pilot),
        }),
        deadline: ends,
        trace_library: crate::recorder::install(
            crate::recorder::TRACING,
            &[scratch.path(), &pool.private()],
        ),
        is_remote: !settings.local,
        ..Node::new(pool.root(), scratch.path(), shims.shims(), devices, job.as_ref())
    };
    let runner = Runner {
        workspaces: Workspaces::new(pool, node.scratch.clone(), umask),
        node,
        pool_link,
        keepers,
        shims,
        gpu_monitors,
        memory,
        preemption: job.map(|job| PreemptionCheck::new(job, settings.pilot)),
        mps: Default::default(),
        savers: Default::default(),
        gang_listeners: Default::default(),
        events,
    };
    serve::serve(config, runner, happened, signals, grace).await
}

/// A sick driver must not hold the worker up.
async fn image_kind(devices: Vec<Device>) -> Option<u64> {
    let asking = tokio::task::spawn_blocking(move || crate::attempt::saving::image_kind(&devices));
    timeout(seconds(10), asking).await.ok()?.ok()?
}

/// The `ulimit`s that the site passes on from a submitter. Empty if Slurm does not answer.
async fn propagated_ulimits(job: &Job) -> Vec<Ulimit> {
    let answer = timeout(seconds(5), job.propagated_ulimits()).await;
    answer.map_or(Vec::new(), |rule| rule.unwrap_or(USERS_OWN_ULIMITS.into()))
}

/// What a worker here would have.
pub fn capacity(devices: &[Device], slots: Option<u32>, job: Option<&Job>) -> Capacity {
    let visible = || std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    let cpus = job.and_then(|job| job.cpus).unwrap_or_else(visible);
    Capacity { gpus: devices.len() as u32, cpus, slots, memory: Memory::limit(job) }
}

pub fn inventory() -> Result<Inventory, Problem> {
    let job = Job::current();
    let devices = devices::discover(None, job.as_ref())?.all;
    let Capacity { cpus, memory, .. } = capacity(&devices, None, job.as_ref());
    Ok(Inventory { cpus, megabytes: memory, ..gpus_of(&devices) })
}

/// A quarter of the free room: other jobs use this disk too, and it may be memory.
fn usual_cache(folder: &Path) -> u64 {
    (scavenge_common::files::free(folder).bytes.unwrap_or(0) / 4).min(20 << 30)
}

fn missing_gpus(node: &str, job: Option<&Job>) -> Problem {
    let avoid = match job.is_none_or(|job| job.is_slurms) {
        true => format!(", and avoid the node with --sbatch=--exclude={node}"),
        false => String::new(),
    };
    let list = std::env::var("CUDA_VISIBLE_DEVICES").map_or("unset".into(), |it| format!("{it:?}"));
    Problem::pool(
        format!(
            "this job should have GPUs, but sees none on {node} (CUDA_VISIBLE_DEVICES is {list})"
        ),
        format!("tell the cluster's administrators{avoid}"),
    )
}
