//! Telling the user what a request will delete, and what it has deleted.

use crate::client::Client;
use crate::exit::Interrupted;
use crate::freeze::container;
use crate::program::Program;
use crate::render::{self, say};
use scavenge_common::ids::Name;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{Answer, Deleted, Preview, Request};
use scavenge_common::spec::Recipe;
use scavenge_common::text::counted;
use scavenge_common::time::{brief, seconds};
use std::io::{self, IsTerminal};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

const COUNTDOWN: Duration = seconds(5);

/// Whether somebody could read a warning in time to act on it.
pub fn is_watched() -> bool {
    io::stderr().is_terminal()
}

/// Shows the warnings, and on a terminal leaves a moment for Ctrl-C, before it sends the request.
/// It never asks the user to confirm. It fails with [`Interrupted`] only if nothing was sent.
pub async fn request(
    client: &mut Client,
    request: Request,
    preview: &Preview,
) -> anyhow::Result<Answer> {
    preview.warnings.iter().for_each(render::warn);
    let what = match losses(preview.deleted) {
        Some(losses) if is_watched() => format!("this deletes {losses}"),
        None if is_watched() && !preview.warnings.is_empty() => "this goes ahead".to_owned(),
        _ => return client.request(request).await,
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    say(format!("{what} in {}; Ctrl-C stops it", brief(COUNTDOWN)));
    if timeout(COUNTDOWN, interrupt.recv()).await.is_ok() {
        say("interrupted: nothing was changed");
        return Err(Interrupted.into());
    }
    tokio::select! {
        answer = client.request(request) => answer,
        _ = interrupt.recv() => {
            let hint = "`scavenge status` shows whether it did";
            Err(Problem::pool("interrupted too late: it may have gone ahead", hint).into())
        }
    }
}

pub fn report(deleted: Deleted) {
    if let Some(losses) = losses(deleted) {
        say(format!("deleted {losses}"));
    }
}

fn losses(Deleted { results, checkpoints }: Deleted) -> Option<String> {
    let kinds = [(results, "result"), (checkpoints, "checkpoint")];
    let kinds = kinds.into_iter().filter(|(count, _)| *count > 0);
    kinds
        .map(|(count, noun)| counted(count, noun))
        .reduce(|one, other| format!("{one} and {other}"))
}

/// A warning, if the batch's script or container image has changed since it was submitted.
pub fn edited(batch: &Name, recipe: &Recipe) -> Option<Problem> {
    let has_new_image = recipe.container.as_ref().is_some_and(|old| {
        container::image(old.image.path()).is_ok_and(|now| now.stamp != old.stamp)
    });
    let digests = Program::of(recipe).digest().zip(recipe.script_digest.as_ref());
    let what = match digests {
        Some((now, old)) if now != *old && recipe.snapshot.is_none() => "script",
        _ if has_new_image => "container",
        _ => return None,
    };
    let cause = format!(
        "the {what} of {batch} has changed since it was submitted, and its requeued tasks run the \
         new one"
    );
    let hint = "its `scavenge run` command with --redo computes the whole batch the new way; with \
                --keep-done it accepts the mix";
    Some(Problem::usage(cause, hint).about(ProblemKind::OtherWork))
}
