//! What keeps a coordinator running on a host whose scheduler restarts this command.

use crate::client::Client;
use crate::locate::Location;
use scavenge_common::process::{ProcessId, Stat, host_name};
use scavenge_common::protocol::client::Selection;
use scavenge_common::time::seconds;
use tokio::time::timeout;

pub async fn guard(location: Location) -> anyhow::Result<()> {
    let mut client = Client::new(location.open()?);
    while !client.pool.is_stopped() {
        client.connect_or_start().await?;
        let progress = client.progress(&Selection::Pool).await?;
        let goes_on = progress.tasks.unfinished() > 0 && progress.dead_end.is_none();
        if progress.needs_another_host {
            client.take_the_coordinator().await?;
        } else if !goes_on && progress.workers == 0 && progress.pending_pilots == 0 {
            break;
        }
        let _ = timeout(seconds(10), client.outlast_coordinator()).await;
    }
    end_own_coordinator(&client).await;
    Ok(())
}

/// The scheduler would kill it with this job, and its successor would report a death.
async fn end_own_coordinator(client: &Client) {
    let is_a_child = |pid: &u32| {
        Stat::of(pid.cast_signed()).is_ok_and(|it| it.parent.cast_unsigned() == std::process::id())
    };
    let here = client.pool.contact().filter(|it| it.host == host_name()).map(|it| it.pid);
    if let Some(own) = here.filter(is_a_child).and_then(ProcessId::of) {
        // In a stopped pool it leaves by itself, once it has seen the workers off.
        if !client.pool.is_stopped() {
            own.terminate();
        }
        while own.is_alive() == Some(true) {
            tokio::time::sleep(seconds(1) / 10).await;
        }
    }
}
