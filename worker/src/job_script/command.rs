//! A job script's command: what `sbatch` would have given it, in place of what the pilot has.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

use super::shims::{JOB, SCRIPT};
use crate::keeper::{Command, Redirects};
use crate::machine::{Launch, Work};
use crate::node::Node;
use crate::workspace::Paths;
use scavenge_common::environment::DEVICE_LISTS;
use scavenge_common::spec::Script;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::script_run::{ScriptRun, remove_the_pilots};
use scavenge_deploy::slurm::variables::is_slurms;

/// Turns `command`, which is what any other task would get, into a job script's.
pub fn command(
    node: &Node,
    launch: &Launch,
    paths: &Paths,
    script: &Script,
    command: Command,
) -> Command {
    let Work { assignment, spec } = &*launch.work;
    let past = assignment.past.as_deref().cloned().unwrap_or_default();
    let mut environment = command.environment;
    remove_the_pilots(&mut environment, &node.variables);
    for (name, value) in past.resubmission.iter().flat_map(|it| it.variables.iter()) {
        // The site's variables come from the pilot that the script runs in now.
        if node.variables.get(&name.lossy()).is_none() {
            environment.set(&name.lossy(), value.clone());
        }
    }
    environment.extend(&script.variables);
    let allocation = node.job.as_ref().and_then(|pilot| pilot.allocation.as_ref());
    if let Some(allocation) = allocation {
        DEVICE_LISTS.iter().for_each(|name| environment.remove(name));
        environment.extend(allocation);
    }

    let time_limit = spec.options.resources.timeout;
    let run = ScriptRun {
        script,
        number: assignment.attempt.task.number,
        index: Text::from(assignment.input.value()).lossy().parse().ok(),
        round: assignment.round,
        restarts: past.starts,
        folder: &spec.recipe.folder,
        node: &node.name,
        pilot: node.job.as_ref().map(|pilot| pilot.id),
        // A real step would run outside the tree that is saved.
        owns_its_pilot: allocation.is_some() && !spec.options.saving.saves_processes(),
        shows_pilots_id: spec.shows_pilots_id(),
        started: launch.time,
        time_limit,
        ends: time_limit.map(|limit| launch.time + limit).into_iter().chain(node.deadline).min(),
    };
    let files = run.files(&environment);
    run.set_variables(&mut environment);
    let is_the_users = |name: &str| spec.environment.get(name).is_some();
    let names = environment.iter().map(|(name, _)| name.lossy().into_owned());
    let given =
        names.filter(|it| node.variables.get(it).is_some() || (is_slurms(it) && !is_the_users(it)));
    let job = run.for_shims(&files, given.collect());
    environment.set(JOB, serde_json::to_string(&job).unwrap_or_default());

    let given = spec.recipe.command.iter().skip(1).cloned().collect();
    let arguments = past.resubmission.map_or(given, |it| it.arguments);
    let copy = Text::from(paths.scratch.join(SCRIPT));
    let argv = [interpreter(script.text.bytes()), vec![copy], arguments].concat();
    let redirects = Some(Redirects { files, appends: script.appends });
    Command { argv, environment, redirects, ..command }
}

/// The script's `#!` line as the kernel splits it. The copy cannot be run itself where /tmp is
/// `noexec`.
fn interpreter(script: &[u8]) -> Vec<Text> {
    let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let words = line.get(2..).unwrap_or_default().trim_ascii().splitn(2, u8::is_ascii_whitespace);
    words.map(|word| word.trim_ascii().into()).collect()
}
