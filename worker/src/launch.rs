//! From a job to the argument vector, variables and folder of its command. Nothing here does I/O.

use crate::devices::Device;
use crate::keeper::Command;
use crate::machine::{Job, Step};
use scavenge_common::batch::BatchSpec;
use scavenge_common::environment::Environment;
use scavenge_common::pool::{Pool, Stream};
use scavenge_common::template::Values;
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use std::path::PathBuf;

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
        Values {
            input: &assignment.input,
            number: assignment.attempt.task.number,
            round: assignment.round,
            output: &self.output,
            checkpoint: &self.checkpoint,
        }
    }
}

impl Node {
    pub fn paths(&self, Job { assignment, .. }: &Job) -> Paths {
        let (task, generation) = (assignment.attempt.task, assignment.folders.current);
        let name = format!("{}.{}.{}", task.batch.0, task.number, assignment.attempt.number);
        Paths {
            output: self.pool.output(task, generation),
            checkpoint: self.pool.checkpoint(task, generation),
            scratch: self.scratch.join(name),
        }
    }

    /// What `--setup` starts from, and tasks if there is none.
    pub fn base_environment(&self, spec: &BatchSpec) -> Environment {
        let mut environment = spec.environment.clone();
        environment.extend(&self.variables);
        environment.extend(&spec.recipe.variables);
        environment.set("SCAVENGE_POOL", self.pool.root());
        environment.set("PWD", spec.recipe.folder.clone());
        environment
    }

    pub fn command(&self, job: &Job, step: Step, after_setup: Option<&Environment>) -> Command {
        let Job { assignment, spec } = job;
        let (attempt, paths) = (assignment.attempt, self.paths(job));
        let values = paths.values(job);
        let argv = match (step, &spec.limits.until) {
            (Step::Until, Some(until)) => values.shell_argv(until),
            _ => values.argv(&spec.recipe),
        };
        let mut environment = after_setup.cloned().unwrap_or_else(|| self.base_environment(spec));
        self.describe_attempt(job, &paths, &mut environment);
        let log = |stream| self.pool.log(&spec.name, values.number, attempt.number, stream).into();
        Command {
            argv,
            environment,
            folder: spec.recipe.folder.clone(),
            logs: [log(Stream::Out), log(Stream::Err)],
            saves: spec.limits.checkpoint.is_some(),
        }
    }

    fn describe_attempt(&self, job: &Job, paths: &Paths, environment: &mut Environment) {
        let Job { assignment, spec } = job;
        let tokens: Vec<&str> = assignment
            .seat
            .devices
            .pick(&self.devices)
            .map(|device| device.token.as_str())
            .collect();
        let counted: Vec<String> = (0..tokens.len()).map(|at| at.to_string()).collect();
        let fields = assignment.input.fields_json();
        let text = |value: &dyn ToString| Some(Text::from(value.to_string()));
        let variables = [
            (
                "CUDA_VISIBLE_DEVICES",
                text(&if self.is_amd { counted.join(",") } else { tokens.join(",") }),
            ),
            ("ROCR_VISIBLE_DEVICES", text(&tokens.join(","))),
            ("PWD", Some(spec.recipe.folder.clone())),
            ("SCAVENGE_POOL", Some(self.pool.root().into())),
            ("SCAVENGE_TASK", text(&format!("{}/{}", spec.name, assignment.attempt.task.number))),
            ("SCAVENGE_INPUT", Some(assignment.input.value().into())),
            (
                "SCAVENGE_FIELDS",
                (!fields.is_empty()).then(|| serde_json::Value::from(fields).to_string().into()),
            ),
            ("SCAVENGE_ATTEMPT", text(&assignment.attempt.number)),
            ("SCAVENGE_ROUND", text(&assignment.round)),
            ("SCAVENGE_OUTPUT", Some(paths.output.clone().into())),
            ("SCAVENGE_CHECKPOINT", spec.limits.resumes().then(|| paths.checkpoint.clone().into())),
            ("SCAVENGE_SCRATCH", Some(paths.scratch.clone().into())),
            ("SCAVENGE_DEADLINE", self.deadline.and_then(|deadline| text(&(deadline.0 / 1000)))),
        ];
        for (name, value) in variables {
            if let Some(value) = value {
                environment.set(name, value);
            }
        }
    }
}
