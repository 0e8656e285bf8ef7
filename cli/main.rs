//! The `scavenge` command.

mod client;
mod disk;
mod doctor;
mod exit;
mod export;
mod freeze;
mod git;
#[cfg(test)]
mod interface;
mod job;
mod kept;
mod local;
mod locate;

mod options;
mod parent;
mod program;
mod provenance;
mod redoing;
mod render;
mod report;
mod result_file;
mod secrets;
mod selection;
mod sources;
mod spent;
mod spool;
mod stale;
mod typed;
mod verbs;
mod watch;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{FromArgMatches, Parser};
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs a list of GPU tasks on Slurm nodes that can be taken away at any moment.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    /// The pool's folder [default: the nearest scavenge-pool, here or above, or else that of your jobs]
    #[arg(long, global = true, env = "SCAVENGE_POOL", value_name = "DIR", hide_env_values = true)]
    #[arg(help_heading = "Pool")]
    pool: Option<PathBuf>,
    #[command(subcommand)]
    verb: verbs::Verb,
}

fn main() -> ExitCode {
    if let Some(code) = scavenge_worker::job_script::shims::main().or_else(run_worker_helper) {
        return code;
    }
    let words = verbs::sbatch::sorted(std::env::args_os().collect());
    let parsed = verbs::help::command().try_get_matches_from(words);
    let parsed = parsed.and_then(|it| Cli::from_arg_matches(&it));
    let Cli { pool, verb } = parsed.unwrap_or_else(|error| with_command_tip(error).exit());
    // The runtime has one thread: login nodes limit threads, and all that blocks has its own.
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return exit::report(Err(error.into())),
    };
    let outcome = runtime.block_on(verb.run(locate::Location::new(pool)));
    // A thread stuck on a hung file system must not keep the process alive.
    runtime.shutdown_background();
    exit::report(outcome)
}

/// Runs a keeper or a saver, or dumps the environment, if a worker started this program for that. Otherwise
/// returns `None`.
fn run_worker_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    Some(exit::report(match arguments.next()?.to_str()? {
        scavenge_worker::keeper::VERB => scavenge_worker::keeper::main().map_err(Into::into),
        scavenge_worker::saver::VERB => scavenge_worker::saver::main(arguments).map_err(Into::into),
        scavenge_worker::DUMP_ENV => scavenge_worker::dump_env(arguments.next()?.as_ref()),
        _ => return None,
    }))
}

/// Replaces clap's tip to put an unknown option after `--`, where only a task's command belongs.
fn with_command_tip(mut error: clap::Error) -> clap::Error {
    if error.kind() == ErrorKind::UnknownArgument {
        error.remove(ContextKind::Suggested);
        let said = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
        let word = said(ContextKind::InvalidArg);
        if !word.starts_with('-') && said(ContextKind::Usage).contains("-- <COMMAND>") {
            let tip = "the command to run goes last, after `--`".into();
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip]));
        }
    }
    error
}
