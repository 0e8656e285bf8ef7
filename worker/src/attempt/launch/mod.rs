//! From a launch to the argument vector, variables and folder of its command.
//!
//! These are pure functions: nothing here touches a file or reads a clock.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod container;
mod prepared;
mod request;
mod variables;

pub use container::contained;
pub use prepared::{base_command, mps_daemon, staged_files, umask};
pub use request::request;
pub use variables::batch_environment;

use crate::job_script;
use crate::keeper::{Command, MpsControl, Outputs};
use crate::machine::{Launch, Step};
use crate::node::Node;
use crate::workspace::Paths;
use scavenge_common::spec::Checkpoint;
use scavenge_common::template::Values;
use scavenge_common::text::Text;

use std::path::PathBuf;

/// The command for one step of an attempt. `port` is free for it to listen on.
pub fn command(node: &Node, launch: &Launch, paths: &Paths, port: Option<u16>) -> Command {
    let (work, spec) = (&*launch.work, &launch.work.spec);
    let staged = prepared::staged_files(launch);
    let values = Values { staged: &staged, is_warm: launch.warm.is_some(), ..paths.values(work) };
    let argv = match (launch.step, &spec.options.saving.until) {
        (Step::Until, Some(until)) => values.shell_argv(until),
        _ => values.argv(&spec.recipe),
    };
    let scratch = Text::from(scratch(node, launch, paths));
    // The warning file lies beside the scratch folder, which is the task's to empty or delete.
    let warning_file = spec
        .options
        .saving
        .checkpoint
        .filter(|it| !it.is_of_processes)
        .map(|_| Text::from([scratch.bytes(), b".warning"].concat()));
    let mut environment = variables::of_attempt(node, launch, paths, &staged, port);
    let given = values.variables(&spec.recipe);
    // Only values with placeholders are set here. The others are there already, as `--setup` has
    // left them.
    let filled =
        given.iter().filter(|(name, it)| spec.recipe.variables.get(&name.lossy()) != Some(it));
    filled.for_each(|(name, value)| environment.set(&name.lossy(), value.clone()));
    warning_file.iter().for_each(|file| environment.set("SCAVENGE_WARNING", file.clone()));
    let step_mark = node.job.as_ref().map(|job| (scratch.clone(), job.id));
    environment.set("SCAVENGE_SCRATCH", scratch);
    let own = [&paths.output, &paths.checkpoint].map(|it| Text::from(&**it));
    let all = own.into_iter().chain(paths.made.iter().map(|it| Text::from(&**it)));
    let outputs = (launch.step == Step::Command)
        .then(|| Outputs { paths: all.collect(), is_a_job: spec.is_job_script() });
    let command = Command {
        argv,
        outputs,
        environment,
        folder: spec.recipe.folder.clone(),
        logs: paths.logs.clone(),
        warning_file,
        step_mark,
        mps: prepared::mps_daemon(launch).map(|it| MpsControl {
            program: it.control.clone().into(),
            pipes: it.pipes.clone().into(),
        }),
        ignored_signals: spec
            .options
            .saving
            .checkpoint
            .map_or(Vec::new(), |it| signals_to_outlive(node, it)),
        ..base_command(node, spec, &launch.prepared)
    };
    if let Some(script) = spec.script() {
        return job_script::command(node, launch, paths, script, command);
    }
    let gpu_flag = if node.is_amd { "--rocm" } else { "--nv" };
    let gpus = (work.assignment.seat.share > 0).then_some((gpu_flag, prepared::mps_daemon(launch)));
    match prepared::image(launch) {
        Some(image) => contained(command, image, &given, gpus),
        None => command,
    }
}

/// The command's `SCAVENGE_SCRATCH`, which no other running command has.
pub fn scratch(node: &Node, launch: &Launch, paths: &Paths) -> PathBuf {
    launch.warm.map_or_else(|| paths.scratch.clone(), |it| node.warm_folder(it).join("scratch"))
}

/// The scheduler's signals that a task must ignore, as they would end it before its own warning
/// came.
fn signals_to_outlive(node: &Node, checkpoint: Checkpoint) -> Vec<i32> {
    node.warnings.iter().copied().filter(|it| Some(*it) != checkpoint.signal).collect()
}
