//! Hearing that a preemption's grace time has started.

use crate::machine::Event;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::text::harmless;
use scavenge_common::time::seconds;
use scavenge_deploy::GraceListener;
use scavenge_deploy::types::Job;

/// Asks when the grace time ends, which has just started.
pub async fn ask_for_its_end() -> Event {
    let end = async { Job::current()?.end_of_grace().await }.await;
    end.map_or(Event::Timer, Event::GraceEnds)
}

/// Waits for the grace time to start, or returns a remark on why it cannot be heard. `started` is
/// told the pid of each listener.
pub async fn hear(first: GraceListener, started: impl Fn(Option<u32>)) -> Event {
    let (mut listener, mut failure) = (Some(first), String::new());
    // A job that is ending takes its listener with it, and a busy controller may refuse a step.
    for _ in 0..2 {
        let Some(listener) = listener.take().or_else(|| Job::current()?.listen_for_grace()) else {
            break;
        };
        started(listener.pid());
        match listener.heard().await {
            Ok(()) => return Event::Grace,
            Err(words) => failure = words,
        }
        tokio::time::sleep(seconds(3)).await;
    }
    let cause = format!("pilots cannot hear GraceTime start: {}", harmless(&failure));
    let hint = "tasks are warned only by Slurm's last SIGTERM, so save every few minutes too; \
                `scavenge doctor` with the same fleet options tries it again";
    Event::Remark(Problem::pool(cause, hint).about(ProblemKind::Unwarned))
}
