//! Every exit code, and how errors are shown.

use crate::render;
use scavenge_common::problem::{Fault, Problem};
use std::io;
use std::process::ExitCode;

const TASKS_FAILED: u8 = 1;
/// clap exits with this too.
const BAD_USAGE: u8 = 2;
const POOL_IN_TROUBLE: u8 = 3;
const INTERRUPTED: u8 = 130;

/// The user stopped the command, and has been told what that meant.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Whoever stops reading our output has all of it that they want, but may still ask how it went.
pub fn unless_unread(printed: anyhow::Result<()>) -> anyhow::Result<()> {
    let is_unread = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    printed.or_else(
        |error| if error.downcast_ref().is_some_and(is_unread) { Ok(()) } else { Err(error) },
    )
}

pub fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = unless_unread(outcome) else { return ExitCode::SUCCESS };
    if error.is::<Interrupted>() {
        return INTERRUPTED.into();
    }
    let problem = error.downcast().unwrap_or_else(|other| Problem::pool(format!("{other:#}"), ""));
    render::say(render::problem("error", &problem));
    ExitCode::from(match problem.fault {
        Fault::Tasks => TASKS_FAILED,
        Fault::Usage => BAD_USAGE,
        Fault::Pool => POOL_IN_TROUBLE,
    })
}
