//! Making the fleets' calls to their schedulers.

use crate::machine::{Call, Outcome};
use scavenge_common::fleet::Site;
use scavenge_common::pool::Pool;
use scavenge_common::{files, fresh};
use scavenge_deploy::scheduler::Scheduler;
use tokio::task::spawn_blocking;

pub async fn call(pool: Pool, site: &Site, call: Call) -> Option<Outcome> {
    let scheduler = Scheduler { pool: &pool, site };
    Some(match call {
        Call::Submit(order) => Outcome::Submitted(scheduler.submit(&order).await),
        Call::List => Outcome::Listed(scheduler.list().await),
        Call::Cancel { fleet, jobs, only_if_pending, .. } => {
            Outcome::Changed(scheduler.cancel(&fleet, &jobs, only_if_pending).await)
        }
        Call::HoldBack(pilot, time) => Outcome::Changed(scheduler.hold_back(pilot.job, time).await),
        Call::ReadLog(pilot) => {
            let log = scheduler.log(pilot.job);
            let read = move || {
                fresh::ways_to(log.parent());
                files::tail(&log)
            };
            Outcome::Log(spawn_blocking(read).await.unwrap_or_default())
        }
        Call::RemoveLog(job) => {
            let log = scheduler.log(job);
            spawn_blocking(move || std::fs::remove_file(log));
            return None;
        }
    })
}
