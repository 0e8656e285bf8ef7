//! From a job to the argument vector, variables and folder of its command. Nothing here does I/O.

mod container;
mod request;

pub use container::contained;

use crate::devices::Device;
use crate::keeper::{Command, WARM_FILES};
use crate::machine::{Job, Launch, MpsDaemon, Provision, Step, WarmId};
use scavenge_common::batch::BatchSpec;
use scavenge_common::environment::{Environment, GANG_VARIABLES};
use scavenge_common::pool::{Pool, Stream};
use scavenge_common::seats::WHOLE_GPU;
use scavenge_common::template::{Values, staged_name};
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use std::path::PathBuf;
use std::sync::Arc;

/// What is the same for every task of a worker.
pub struct Node {
    pub name: String,
    pub pool: Pool,
    pub devices: Vec<Device>,
    /// The variables that tasks take from the node instead of the submitter.
    pub variables: Environment,
    pub scratch: PathBuf,
    pub deadline: Option<Timestamp>,
    /// AMD's runtime applies its own list first, and counts CUDA's within what is left.
    pub is_amd: bool,
}

/// An attempt's folders.
pub struct Paths {
    pub output: PathBuf,
    pub checkpoint: PathBuf,
    pub scratch: PathBuf,
}

impl Paths {
    pub fn values<'a>(&'a self, Job { assignment, .. }: &'a Job) -> Values<'a> {
        let first = Values::of(&assignment.input, assignment.attempt.task.number);
        Values {
            round: assignment.round,
            output: &self.output,
            checkpoint: &self.checkpoint,
            ..first
        }
    }
}

impl Node {
    pub fn paths(&self, job: &Job) -> Paths {
        let (attempt, generation) = (job.assignment.attempt, job.assignment.folders.current);
        let task = attempt.task;
        let name = format!("{}.{}.{}.{}", task.batch.0, task.number, attempt.number, attempt.rank);
        let scratch = self.scratch.join(name);
        Paths {
            output: match job.leads() {
                true => self.pool.output(task, generation),
                false => scratch.join("output"),
            },
            checkpoint: self.pool.checkpoint(task, generation),
            scratch,
        }
    }

    /// A name in the node's scratch folder that nothing else has.
    pub fn fresh_path(&self, kind: &str) -> PathBuf {
        self.scratch.join(format!("{kind}.{:016x}", fastrand::u64(..)))
    }

    pub fn warm_folder(&self, warm: WarmId) -> PathBuf {
        self.scratch.join(format!("warm.{}", warm.0))
    }

    /// What `--setup` left, or else what it starts from.
    pub fn environment(&self, spec: &BatchSpec, provisions: &[Arc<Provision>]) -> Environment {
        if let Some(Provision::Variables(left)) = provisions.first().map(Arc::as_ref) {
            return left.clone();
        }
        let mut environment = spec.environment.clone();
        environment.extend(&self.variables);
        environment.extend(&spec.recipe.variables);
        environment.set("SCAVENGE_POOL", self.pool.root());
        environment.set("PWD", spec.recipe.folder.clone());
        environment
    }

    pub fn command(&self, launch: &Launch, paths: &Paths) -> Command {
        let (job, spec) = (&*launch.job, &launch.job.spec);
        let staged = staged_files(launch);
        let values =
            Values { staged: &staged, is_warm: launch.warm.is_some(), ..paths.values(job) };
        let argv = match (launch.step, &spec.limits.until) {
            (Step::Until, Some(until)) => values.shell_argv(until),
            _ => values.argv(&spec.recipe),
        };
        let mut environment = self.environment(spec, &launch.provisions);
        let own = match launch.warm {
            Some(warm) => self.warm_variables(warm, &environment),
            None => task_variables(job, paths),
        };
        for (name, value) in self.seat_variables(launch).into_iter().chain(own) {
            value.into_iter().for_each(|value| environment.set(name, value));
        }
        for (at, file) in staged.iter().enumerate().filter(|_| !values.is_warm) {
            environment.set(&format!("SCAVENGE_{}", staged_name(at).to_uppercase()), file.clone());
        }
        let command = Command {
            argv,
            environment,
            folder: spec.recipe.folder.clone(),
            logs: self.logs(job),
            saves: spec.limits.checkpoint.is_some(),
        };
        let gpu_flag = if self.is_amd { "--rocm" } else { "--nv" };
        let gpus = (job.assignment.seat.share > 0).then_some((gpu_flag, mps_of(launch)));
        match launch
            .provisions
            .iter()
            .find_map(|it| if let Provision::Container(it) = &**it { Some(it) } else { None })
        {
            Some(image) => contained(command, image, spec, gpus),
            None => command,
        }
    }

    fn logs(&self, Job { assignment, spec }: &Job) -> [Text; 2] {
        [Stream::Out, Stream::Err]
            .map(|it| self.pool.log(&spec.name, assignment.attempt, it).into())
    }

    fn seat_variables(&self, launch: &Launch) -> Variables {
        let Job { assignment, spec } = &*launch.job;
        let seat = assignment.seat;
        let mps = mps_of(launch);
        let tokens: Vec<&str> = match mps {
            Some(mps) => seat.devices.pick(&mps.tokens).map(String::as_str).collect(),
            None => seat.devices.pick(&self.devices).map(|it| it.token.as_str()).collect(),
        };
        let counted: Vec<String> = (0..tokens.len()).map(|at| at.to_string()).collect();
        let cuda = if self.is_amd { counted.join(",") } else { tokens.join(",") };
        let share = f64::from(seat.share) / f64::from(WHOLE_GPU);
        let threads = mps.and_then(|mps| text((mps.percent * share).round().max(1.0)));
        let mut variables = vec![
            ("CUDA_VISIBLE_DEVICES", text(cuda)),
            ("ROCR_VISIBLE_DEVICES", text(tokens.join(","))),
            ("CUDA_MPS_PIPE_DIRECTORY", mps.map(|mps| mps.pipes.clone().into())),
            ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", threads),
            ("PWD", Some(spec.recipe.folder.clone())),
            ("SCAVENGE_POOL", Some(self.pool.root().into())),
            ("SCAVENGE_DEADLINE", self.deadline.and_then(|deadline| text(deadline.0 / 1000))),
            ("SCAVENGE_SIGNAL", spec.limits.checkpoint.and_then(|it| text(it.signal))),
        ];
        if let Some((size, meeting)) = assignment.gang.zip(launch.meeting.as_ref()) {
            let host = meeting.hosts.first().and_then(text);
            let values = [text(size), text(assignment.attempt.rank), host, text(meeting.port)];
            variables.extend(
                GANG_VARIABLES.into_iter().flat_map(|names| names.into_iter().zip(values.clone())),
            );
        }
        variables
    }

    fn warm_variables(&self, warm: WarmId, given: &Environment) -> Variables {
        let file = |name| Some(self.warm_folder(warm).join(name).into());
        vec![
            ("SCAVENGE_REQUESTS", file(WARM_FILES[0])),
            ("SCAVENGE_REPLIES", file(WARM_FILES[1])),
            ("SCAVENGE_SCRATCH", file("scratch")),
            // What sits in a buffer would reach the log of a later task.
            ("PYTHONUNBUFFERED", text(1).filter(|_| given.get("PYTHONUNBUFFERED").is_none())),
        ]
    }
}

fn mps_of(launch: &Launch) -> Option<&MpsDaemon> {
    launch.provisions.iter().find_map(|provision| match &**provision {
        Provision::Mps { daemon, .. } => daemon.as_ref(),
        _ => None,
    })
}

fn staged_files(launch: &Launch) -> Vec<PathBuf> {
    let file = |provision: &Arc<Provision>| match &**provision {
        Provision::File(path) => Some(path.clone()),
        _ => None,
    };
    launch.provisions.iter().filter_map(file).collect()
}

/// Those without a value are left as they are.
type Variables = Vec<(&'static str, Option<Text>)>;

fn task_variables(job: &Job, paths: &Paths) -> Variables {
    let Job { assignment, spec } = job;
    let fields = Some(assignment.input.fields_json()).filter(|fields| !fields.is_empty());
    vec![
        ("SCAVENGE_TASK", text(task_name(job))),
        ("SCAVENGE_INPUT", Some(assignment.input.value().into())),
        ("SCAVENGE_FIELDS", fields.map(serde_json::Value::from).and_then(text)),
        ("SCAVENGE_ATTEMPT", text(assignment.attempt.number)),
        ("SCAVENGE_ROUND", text(assignment.round)),
        ("SCAVENGE_OUTPUT", Some(paths.output.clone().into())),
        ("SCAVENGE_CHECKPOINT", spec.limits.resumes().then(|| paths.checkpoint.clone().into())),
        ("SCAVENGE_SCRATCH", Some(paths.scratch.clone().into())),
    ]
}

fn task_name(Job { assignment, spec }: &Job) -> String {
    format!("{}/{}", spec.name, assignment.attempt.task.number)
}

fn text(value: impl ToString) -> Option<Text> {
    Some(value.to_string().into())
}
