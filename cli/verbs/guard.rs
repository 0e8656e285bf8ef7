//! `guard`, which keeps a coordinator running on a host whose scheduler restarts this command.

use crate::client::Client;
use crate::locate::Location;
use crate::render::say;
use scavenge_common::process::{ProcessId, host_name, stat};
use scavenge_common::protocol::client::Selection;
use scavenge_common::time::seconds;
use tokio::time::timeout;

/// How many failures in a row are retried. A file system that is away for longer needs a person.
const MOST_FAILURES: u32 = 120;

pub async fn guard(location: Location) -> anyhow::Result<()> {
    let (mut client, mut failures) = (Client::new(location.open()?), 0);
    while !client.pool.is_stopped() {
        match supervise_once(&mut client).await {
            Ok(false) => break,
            Ok(true) => failures = 0,
            Err(error) if failures == MOST_FAILURES => return Err(error),
            Err(error) => {
                say(format!("{error:#}"));
                failures += 1;
                tokio::time::sleep(seconds(30)).await;
            }
        }
    }
    end_own_coordinator(&client).await;
    Ok(())
}

/// Keeps a coordinator running for a few seconds. Returns whether the pool still needs one.
async fn supervise_once(client: &mut Client) -> anyhow::Result<bool> {
    client.connect_or_start().await?;
    let progress = client.progress(&Selection::Pool).await?;
    let goes_on = progress.tasks.unfinished() > 0 && progress.dead_end.is_none();
    if progress.needs_another_host {
        client.move_coordinator_here().await?;
    } else if !goes_on && progress.workers == 0 && progress.pending_pilots == 0 {
        return Ok(false);
    }
    let _ = timeout(seconds(10), client.wait_for_coordinator_exit()).await;
    Ok(true)
}

/// Ends the coordinator that this command started. Otherwise the scheduler would kill it with this
/// job, and its successor would report a death.
async fn end_own_coordinator(client: &Client) {
    let is_a_child = |pid: &u32| {
        stat(pid.cast_signed()).is_ok_and(|it| it.ppid.cast_unsigned() == std::process::id())
    };
    let here = client.pool.contact().filter(|it| it.host == host_name()).map(|it| it.pid);
    if let Some(own) = here.filter(is_a_child).and_then(ProcessId::of) {
        // In a stopped pool the coordinator leaves by itself, once the workers have gone.
        if !client.pool.is_stopped() {
            own.terminate();
        }
        while own.is_alive() == Some(true) {
            tokio::time::sleep(seconds(1) / 10).await;
        }
    }
}
