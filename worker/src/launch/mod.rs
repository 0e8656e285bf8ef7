//! From a launch to the argument vector, variables and folder of its command. Nothing here does I/O.

mod container;
mod inheritance;
mod request;
mod script;
mod variables;

pub use container::contained;
pub use inheritance::Ulimits;

use crate::devices::Device;
use crate::keeper::Command;
use crate::machine::{Launch, MpsDaemon, Provision, Step, WarmId, Work};
use scavenge_common::batch::Checkpoint;
use scavenge_common::environment::Environment;
use scavenge_common::ids::JobId;
use scavenge_common::pool::{Pool, Stream};
use scavenge_common::template::Values;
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
    /// Those that they take from it if the submitter has none of that name.
    pub fallbacks: Environment,
    pub umask: u32,
    pub ulimits: Ulimits,
    /// The id of the worker's job, under any scheduler.
    pub pilot: Option<JobId>,
    /// Those of its job, under a scheduler that lets a job see all of the node's.
    pub unconfined_cpus: Option<u32>,
    /// The signals that its scheduler may send to every process of its job, as a warning.
    pub warnings: Vec<i32>,
    pub job: Option<OwnJob>,
    pub stand_ins_for_scripts: PathBuf,
    pub scratch: PathBuf,
    pub deadline: Option<Timestamp>,
    pub is_amd: bool,
}

/// The Slurm job that the worker is in.
pub struct OwnJob {
    pub id: JobId,
    /// The folder of the stand-ins for Slurm's commands.
    pub stand_ins: PathBuf,
    /// How many processes `srun` starts unless it is told, if that is more than one.
    pub processes: Option<u32>,
}

/// An attempt's folders.
pub struct Paths {
    pub output: PathBuf,
    pub checkpoint: PathBuf,
    pub scratch: PathBuf,
    /// The result of the task before it.
    pub previous: Option<PathBuf>,
}

impl Paths {
    pub fn values<'a>(&'a self, Work { assignment, .. }: &'a Work) -> Values<'a> {
        let first = Values::of(&assignment.input, assignment.attempt.task.number);
        Values {
            round: assignment.round,
            output: &self.output,
            checkpoint: &self.checkpoint,
            previous: self.previous.as_deref(),
            ..first
        }
    }
}

impl Node {
    pub fn paths(&self, work: &Work) -> Paths {
        let (attempt, generation) = (work.assignment.attempt, work.assignment.folders.current);
        let task = attempt.task;
        let name = format!("{}.{}.{}.{}", task.batch.0, task.number, attempt.number, attempt.rank);
        let scratch = self.scratch.join(name);
        let link = work.spec.limits.after_each.as_ref().zip(work.assignment.previous);
        Paths {
            output: match work.leads() {
                true => self.pool.output(task, generation),
                false => scratch.join("output"),
            },
            checkpoint: self.pool.checkpoint(task, generation),
            scratch,
            previous: link.map(|(link, number)| self.pool.result(&link.batch, number)),
        }
    }

    /// A name in the node's scratch folder that nothing else has.
    pub fn fresh_path(&self, kind: &str) -> PathBuf {
        self.scratch.join(format!("{kind}.{:016x}", fastrand::u64(..)))
    }

    pub fn warm_folder(&self, warm: WarmId) -> PathBuf {
        self.scratch.join(format!("warm.{}", warm.0))
    }

    /// Its `SCAVENGE_SCRATCH`, which no other running command has.
    pub fn scratch_of(&self, launch: &Launch, paths: &Paths) -> PathBuf {
        launch.warm.map_or_else(|| paths.scratch.clone(), |it| self.warm_folder(it).join("scratch"))
    }

    /// `port` is free for the command to listen on.
    pub fn command(&self, launch: &Launch, paths: &Paths, port: Option<u16>) -> Command {
        let (work, spec) = (&*launch.work, &launch.work.spec);
        let staged = staged_files(launch);
        let values =
            Values { staged: &staged, is_warm: launch.warm.is_some(), ..paths.values(work) };
        let argv = match (launch.step, &spec.limits.until) {
            (Step::Until, Some(until)) => values.shell_argv(until),
            _ => values.argv(&spec.recipe),
        };
        let scratch = self.scratch_of(launch, paths);
        // Beside the scratch folder, which is the task's to empty or delete.
        let beside = || Text::from([scratch.as_os_str().as_encoded_bytes(), b".warning"].concat());
        let warning_file = spec.limits.checkpoint.map(|_| beside());
        let mut environment = self.variables_of(launch, paths, &staged, port);
        let given = values.variables(&spec.recipe);
        // The others are there already, as `--setup` has left them.
        let filled =
            given.iter().filter(|(name, it)| spec.recipe.variables.get(&name.lossy()) != Some(it));
        filled.for_each(|(name, value)| environment.set(&name.lossy(), value.clone()));
        warning_file.iter().for_each(|file| environment.set("SCAVENGE_WARNING", file.clone()));
        let step_mark = self.job.as_ref().map(|job| {
            let own = [b"SCAVENGE_SCRATCH=", scratch.as_os_str().as_encoded_bytes()].concat();
            [own.into(), format!("SLURM_JOB_ID={}", job.id).into()]
        });
        environment.set("SCAVENGE_SCRATCH", scratch);
        let command = Command {
            argv,
            environment,
            folder: spec.recipe.folder.clone(),
            logs: self.logs(work),
            warning_file,
            step_mark,
            ignored_signals: spec
                .limits
                .checkpoint
                .map_or(Vec::new(), |it| self.signals_to_outlive(it)),
            ..self.heir(spec, &launch.provisions)
        };
        if let Some(script) = &spec.script {
            return self.as_a_job(command, script, work, paths);
        }
        let gpu_flag = if self.is_amd { "--rocm" } else { "--nv" };
        let gpus = (work.assignment.seat.share > 0).then_some((gpu_flag, mps_of(launch)));
        match launch
            .provisions
            .iter()
            .find_map(|it| if let Provision::Container(it) = &**it { Some(it) } else { None })
        {
            Some(image) => contained(command, image, &given, gpus),
            None => command,
        }
    }

    fn logs(&self, Work { assignment, spec }: &Work) -> [Text; 2] {
        [Stream::Out, Stream::Err]
            .map(|it| self.pool.log(&spec.name, assignment.attempt, it).into())
    }

    /// They would end a task before it had heard the warning that it saves at.
    fn signals_to_outlive(&self, checkpoint: Checkpoint) -> Vec<i32> {
        self.warnings.iter().copied().filter(|it| Some(*it) != checkpoint.signal).collect()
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

fn task_name(Work { assignment, spec }: &Work) -> String {
    format!("{}/{}", spec.name, assignment.attempt.task.number)
}
