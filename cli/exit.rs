//! Every exit code, and how errors are shown.

use crate::render;
use scavenge_common::problem::{Fault, Problem};
use std::io;
use std::process::ExitCode;

const TASKS_FAILED: u8 = 1;
/// clap uses this exit code too, for a command line that it cannot parse.
const BAD_USAGE: u8 = 2;
const POOL_IN_TROUBLE: u8 = 3;
const INTERRUPTED: u8 = 130;

/// The user stopped the command, and has been told what that meant.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// The job of `sbatch --wait`, or the command of `debug`, has ended with this code.
#[derive(Debug, thiserror::Error)]
#[error("the job failed")]
pub struct JobFailed(pub u8);

/// Ignores a broken pipe. A reader that stops early has all the output that it wants, but may still
/// check the exit code.
pub fn ignore_broken_pipe(printed: anyhow::Result<()>) -> anyhow::Result<()> {
    let is_unread = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    printed.or_else(
        |error| if error.downcast_ref().is_some_and(is_unread) { Ok(()) } else { Err(error) },
    )
}

pub fn as_problem(error: anyhow::Error) -> Problem {
    error.downcast().unwrap_or_else(|other| Problem::pool(format!("{other:#}"), ""))
}

pub fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = ignore_broken_pipe(outcome) else { return ExitCode::SUCCESS };
    if error.is::<Interrupted>() {
        return INTERRUPTED.into();
    } else if let Some(JobFailed(code)) = error.downcast_ref() {
        return (*code).into();
    }
    let problem = as_problem(error);
    render::say(render::problem("error", &problem));
    ExitCode::from(match problem.fault {
        Fault::Tasks => TASKS_FAILED,
        Fault::Usage => BAD_USAGE,
        Fault::Pool => POOL_IN_TROUBLE,
    })
}

/// Makes a panic in any thread end the process, as a kill would. After a panic in one of sled's
/// threads, the others would hang, or write what cannot be read.
pub fn on_any_panic(tell: fn(anyhow::Result<()>) -> ExitCode) {
    let explain = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let mut trial = Vec::<u8>::new();
        let lacks_memory = trial.try_reserve(16 << 20).is_err();
        drop(std::hint::black_box(trial));
        match scavenge_coordinator::check::blame_for_panic() {
            _ if lacks_memory => {
                let hint =
                    "raise `ulimit -d` and `ulimit -v`, or use another host; nothing is lost";
                tell(Err(Problem::pool("there is not enough memory", hint).into()));
            }
            Some(damage) => _ = tell(Err(damage.into())),
            None => explain(panic),
        }
        std::process::exit(POOL_IN_TROUBLE.into());
    }));
}
