//! A command's variables, in layers: the submitter's, the node's, `--env`, defaults for the batch,
//! whatever `--setup` does to those, and last those of the seat and the task.

use super::prepared::{left_by_setup, mps_daemon};
use crate::job_script::shims::{PILOT, PROCESSES, put_first};
use crate::keeper::WARM_FILES;
use crate::machine::{Launch, Prepared, WarmId, Work};
use crate::node::Node;
use crate::node::devices::{ORDER, ROCR, is_within_rocr};
use crate::workspace::Paths;
use scavenge_common::environment::{Environment, GANG_VARIABLES};
use scavenge_common::ids::JobId;
use scavenge_common::seats::WHOLE_GPU;
use scavenge_common::snapshot;
use scavenge_common::spec::{BatchSpec, Options};
use scavenge_common::template::staged_name;
use scavenge_common::text::Text;
use scavenge_deploy::slurm;
use std::path::PathBuf;
use std::sync::Arc;

const OPENMP_THREADS: &str = "OMP_NUM_THREADS";
/// Thread counts that outrank `OMP_NUM_THREADS`, which their libraries go by otherwise.
const THREADS_OVER_OPENMP: [&str; 3] =
    ["MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"];
const OTHER_THREADS: [&str; 2] = ["NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"];

/// Variables to set. Those without a value are left as they are.
type Variables = Vec<(&'static str, Option<Text>)>;

/// The variables that `--setup` left, or else those that it starts from.
pub fn batch_environment(node: &Node, spec: &BatchSpec, prepared: &[Arc<Prepared>]) -> Environment {
    let mut environment = match left_by_setup(prepared) {
        Some((left, _)) => left.clone(),
        None => before_setup(node, spec),
    };
    node.pilot.into_iter().for_each(|id| environment.set(PILOT, id.to_string()));
    if node.job.is_some() || spec.is_job_script() {
        put_first(&mut environment, &node.shims);
    }
    if let Some(own) =
        spec.recipe.snapshot_root().map(|root| Text::from(root.join(snapshot::OWN_FOLDER)))
    {
        // Python finds a module there that leads the imports of editable installs into the snapshot.
        let rest = environment.get("PYTHONPATH").cloned().unwrap_or_default();
        let rest = rest
            .bytes()
            .split(|it| *it == b':')
            .filter(|it| *it != own.bytes() && !rest.bytes().is_empty());
        environment
            .set("PYTHONPATH", Vec::from_iter([own.bytes()].into_iter().chain(rest)).join(&b':'));
    }
    if let Some(count) = node.job.as_ref().and_then(|job| job.processes) {
        environment.set(PROCESSES, count.to_string());
    }
    node.device_order.iter().for_each(|order| environment.set(ORDER, &**order));
    environment
}

fn before_setup(node: &Node, spec: &BatchSpec) -> Environment {
    let mut environment = node.fallbacks.clone();
    environment.extend(&spec.environment);
    environment.extend(&node.variables);
    slurm::variables::describe_task(
        &mut environment,
        &spec.recipe.folder,
        spec.options.resources.needs.cpus,
    );
    environment.extend(&spec.recipe.variables);
    if !spec.is_job_script() {
        set_defaults(&mut environment, &spec.options, node.unconfined_cpus);
    }
    // The lists name all of the worker's devices, so that `--setup` has something to unset.
    let all: Vec<&str> = node.devices.iter().map(|device| &*device.token).collect();
    let lists = device_lists(node, &all, node.device_lists.contains(&ROCR));
    lists.into_iter().for_each(|(name, list)| environment.set(name, list));
    environment.set("SCAVENGE_POOL", &*node.pool_folder);
    environment.set("PWD", spec.recipe.folder.clone());
    environment
}

fn device_lists(node: &Node, tokens: &[&str], has_rocr: bool) -> Vec<(&'static str, String)> {
    let counted = || (0..tokens.len()).map(|at| at.to_string()).collect::<Vec<_>>().join(",");
    let list = |name| {
        if has_rocr && is_within_rocr(name, node.is_amd) { counted() } else { tokens.join(",") }
    };
    node.device_lists.iter().map(|name| (*name, list(name))).collect()
}

pub fn of_attempt(
    node: &Node,
    launch: &Launch,
    paths: &Paths,
    staged: &[PathBuf],
    port: Option<u16>,
) -> Environment {
    let mut environment = batch_environment(node, &launch.work.spec, &launch.prepared);
    let own = match launch.warm {
        Some(warm) => warm_variables(node, warm, &environment),
        None => task_variables(&launch.work, paths),
    };
    for (name, value) in seat_variables(node, launch, &environment).into_iter().chain(own) {
        value.into_iter().for_each(|value| environment.set(name, value));
    }
    port.into_iter().for_each(|port| environment.set_default("PET_MASTER_PORT", port));
    if launch.warm.is_none() {
        environment.extend(&of_own_job(node, &launch.work));
        for (at, file) in staged.iter().enumerate() {
            environment.set(&format!("SCAVENGE_{}", staged_name(at).to_uppercase()), file.clone());
        }
    }
    environment
}

/// The variables that give a task in a Slurm job its own job id.
pub fn of_own_job(node: &Node, Work { assignment, spec }: &Work) -> Environment {
    let own = assignment.job_id.filter(|_| !spec.shows_pilots_id());
    let id = node.job.as_ref().map(|pilot| own.unwrap_or(pilot.id));
    let named =
        |id: JobId| slurm::variables::JOB_ID.map(|name| (name.into(), id.to_string().into()));
    id.into_iter().flat_map(named).collect()
}

fn seat_variables(node: &Node, launch: &Launch, given: &Environment) -> Variables {
    let Work { assignment, spec } = &*launch.work;
    let (seat, mps) = (assignment.seat, mps_daemon(launch));
    let tokens: Vec<&str> = match mps {
        Some(mps) => seat.devices.pick(&mps.tokens).map(String::as_str).collect(),
        None => seat.devices.pick(&node.devices).map(|it| it.token.as_str()).collect(),
    };
    let share = f64::from(seat.share) / f64::from(WHOLE_GPU);
    let threads = mps.and_then(|mps| text((mps.percent * share).round().max(1.0)));
    let mut variables = vec![
        ("CUDA_MPS_PIPE_DIRECTORY", mps.map(|mps| mps.pipes.clone().into())),
        ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", threads),
        ("PWD", Some(spec.recipe.folder.clone())),
        ("SCAVENGE_POOL", Some(node.pool_folder.clone().into())),
        ("SCAVENGE_DEADLINE", node.deadline.and_then(|deadline| text(deadline.0 / 1000))),
        ("SCAVENGE_SIGNAL", spec.options.saving.checkpoint.and_then(|it| text(it.signal?))),
    ];

    // The device lists are narrowed to the seat. A list that `--setup` has unset stays unset.
    let mut narrowed = device_lists(node, &tokens, given.get(ROCR).is_some());
    if node.job.is_some() {
        let names: Vec<&str> = seat.devices.pick(&node.devices).map(|it| &*it.name).collect();
        narrowed.extend(slurm::variables::of_gpus(&names));
    }
    narrowed.retain(|(name, _)| given.get(name).is_some());
    variables.extend(narrowed.into_iter().map(|(name, value)| (name, Some(value.into()))));
    if let Some((size, rendezvous)) = assignment.gang.zip(launch.rendezvous.as_ref()) {
        let host = rendezvous.hosts.first().and_then(text);
        let values = [text(size), text(assignment.attempt.rank), host, text(rendezvous.port)];
        variables.extend(
            GANG_VARIABLES.into_iter().flat_map(|names| names.into_iter().zip(values.clone())),
        );
    }
    variables
}

fn warm_variables(node: &Node, warm: WarmId, given: &Environment) -> Variables {
    let file = |name| Some(node.warm_folder(warm).join(name).into());
    vec![
        ("SCAVENGE_REQUESTS", file(WARM_FILES[0])),
        ("SCAVENGE_REPLIES", file(WARM_FILES[1])),
        // What sits in a buffer would reach the log of a later task.
        ("PYTHONUNBUFFERED", if given.get("PYTHONUNBUFFERED").is_none() { text(1) } else { None }),
    ]
}

/// Sets defaults for libraries, which would otherwise take the whole node and the whole card for
/// their own.
fn set_defaults(environment: &mut Environment, options: &Options, most_cpus: Option<u32>) {
    if let Some(cpus) = options.resources.needs.cpus.or(most_cpus) {
        if environment.get(OPENMP_THREADS).is_none() {
            environment.set_default(OPENMP_THREADS, cpus);
            THREADS_OVER_OPENMP.iter().for_each(|name| environment.set_default(name, cpus));
        }
        OTHER_THREADS.iter().for_each(|name| environment.set_default(name, cpus));
    }
    if options.resources.needs.is_a_share() {
        environment.set_default("XLA_PYTHON_CLIENT_PREALLOCATE", false);
        environment.set_default("TF_FORCE_GPU_ALLOW_GROWTH", true);
    }
    if let Some(checkpoint) = options.saving.checkpoint {
        let seconds = checkpoint.grace.as_millis().div_ceil(1000);
        environment.set_default("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", seconds);
    }
}

fn task_variables(work: &Work, paths: &Paths) -> Variables {
    let Work { assignment, spec } = work;
    let fields = Some(assignment.input.fields_json()).filter(|fields| !fields.is_empty());
    vec![
        ("SCAVENGE_TASK", text(work.task_name())),
        ("SCAVENGE_INPUT", Some(assignment.input.value().into())),
        ("SCAVENGE_FIELDS", fields.map(serde_json::Value::from).and_then(text)),
        ("SCAVENGE_ATTEMPT", text(assignment.attempt.number)),
        ("SCAVENGE_ROUND", text(assignment.round)),
        ("SCAVENGE_OUTPUT", Some(paths.output.clone().into())),
        ("SCAVENGE_PREVIOUS", paths.previous.clone().map(Text::from)),
        (
            "SCAVENGE_CHECKPOINT",
            spec.options.saving.saves_itself().then(|| paths.checkpoint.clone().into()),
        ),
    ]
}

fn text(value: impl ToString) -> Option<Text> {
    Some(value.to_string().into())
}
