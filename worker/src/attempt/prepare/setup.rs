//! Running `--setup`, and keeping the variables, umask and `ulimit`s that it leaves.

use super::Preparer;
use crate::attempt::launch;
use crate::keeper::Command;
use crate::machine::{Exit, Status};
use scavenge_common::environment::Environment;
use scavenge_common::files;
use scavenge_common::process_settings::ProcessSettings;
use scavenge_common::spec::BatchSpec;
use scavenge_common::template::bash;
use scavenge_common::text::quoted;
use scavenge_common::time::{brief, seconds};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use tokio::sync::mpsc::unbounded_channel;

/// The time limit of `--setup`: long enough to build an environment; short enough that a hung setup
/// is noticed.
const LONGEST_SETUP: Duration = seconds(3600);

/// The argument by which `scavenge` writes the variables, umask and `ulimit`s that it has inherited
/// to a file.
pub const DUMP_ENV: &str = "dump-env";

type Dump = (Environment, ProcessSettings);

pub fn dump_env(file: &Path) -> anyhow::Result<()> {
    let dump: Dump = (Environment::current(|_| true), ProcessSettings::current());
    Ok(std::fs::write(file, rmp_serde::to_vec(&dump)?)?)
}

pub async fn run(
    Preparer { node, keepers, log }: &Preparer<'_>,
    spec: &BatchSpec,
    environment: Environment,
) -> Result<Dump, Exit> {
    let dump = files::sibling(&node.scratch.join("variables"));
    let setup = spec.recipe.setup.clone().unwrap_or_default();
    // The script has no positional parameters: `source activate` would take them for its own. The
    // trap also serves a setup that ends with `exit`.
    let program = format!("/proc/{}/exe {DUMP_ENV} ", std::process::id());
    let save = [program.as_bytes(), &quoted(dump.as_os_str().as_bytes())].concat();
    let script = [
        &b"trap "[..],
        &quoted(&save),
        b" EXIT; eval ",
        &quoted(setup.bytes()),
        b" || exit; ",
        &save,
    ];

    let command = Command {
        argv: bash(script.concat().into()),
        environment,
        folder: spec.recipe.folder.clone(),
        logs: [log.clone(), log.clone()],
        ..launch::base_command(node, spec, &[])
    };
    let (_sender, mut orders) = unbounded_channel();
    // Dropping the keeper kills what it keeps.
    let exit = tokio::time::timeout(LONGEST_SETUP, keepers.run(command, &mut orders)).await;
    let too_long = || Status::CannotStart(format!("still running after {}", brief(LONGEST_SETUP)));
    let exit = exit.unwrap_or_else(|_| too_long().into());
    let dumped = std::fs::read(&dump).ok().and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
    let _ = std::fs::remove_file(&dump);
    match dumped {
        _ if exit.status != Status::Code(0) => Err(exit),
        Some(dump) => Ok(dump),
        None => {
            Err(Status::CannotStart("it replaced its shell, and left no variables".into()).into())
        }
    }
}
