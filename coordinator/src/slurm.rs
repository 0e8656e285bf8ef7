//! Making the fleet machine's Slurm calls.

use crate::machine::{SlurmAnswer, SlurmCall};
use scavenge_common::pool::Pool;
use scavenge_common::{files, fresh};
use scavenge_deploy::commands;
use tokio::task::spawn_blocking;

pub async fn call(pool: Pool, call: SlurmCall) -> Option<SlurmAnswer> {
    Some(match call {
        SlurmCall::Submit { fleet, spec, exclude } => {
            SlurmAnswer::Submitted(commands::submit(&pool, &fleet, &spec, &exclude).await)
        }
        SlurmCall::List => SlurmAnswer::Listed(commands::list(&pool).await),
        SlurmCall::Cancel { jobs, only_if_pending } => {
            // The next listing shows whether it worked.
            if let Err(words) = commands::cancel(&jobs, only_if_pending).await {
                tracing::warn!("cannot cancel pilots: {words}");
            }
            SlurmAnswer::Cancelled
        }
        SlurmCall::ReadLog(job) => {
            let read = move || {
                fresh::ways_to([&*pool.pilot_logs()]);
                files::tail(&pool.pilot_log(job))
            };
            let tail = spawn_blocking(read).await;
            SlurmAnswer::Log { job, tail: tail.unwrap_or_default() }
        }
        SlurmCall::RemoveLog(job) => {
            spawn_blocking(move || std::fs::remove_file(pool.pilot_log(job)));
            return None;
        }
    })
}
