//! Running one step of an attempt: its folders, then its command under a keeper.

use crate::keeper::{Keepers, Orders};
use crate::launch::Node;
use crate::machine::{Exit, Job, Status, Step};
use crate::prepare::folders;
use scavenge_common::environment::Environment;
use scavenge_common::files;
use std::sync::Arc;
use tokio::task::spawn_blocking;

pub async fn run(
    node: Arc<Node>,
    keepers: Keepers,
    job: Arc<Job>,
    step: Step,
    after_setup: Option<Arc<Environment>>,
    orders: Orders,
) -> Exit {
    let command = node.command(&job, step, after_setup.as_deref());
    let making = spawn_blocking({
        let node = node.clone();
        // Any order before the start means that there should be none.
        move || (folders::make(&node, &job, &|| !orders.is_empty()), orders)
    });
    let Ok((made, mut orders)) = making.await else { return Status::Withdrawn.into() };
    let mut exit = match made {
        _ if !orders.is_empty() => return Status::Withdrawn.into(),
        Ok(()) => keepers.run(command, &mut orders).await,
        Err(error) if files::means_full(&error) => Status::DiskFull.into(),
        Err(error) => Status::CannotStart(format!("cannot make its folders: {error}")).into(),
    };
    // Asked at once: deleting this attempt's output would make room, and hide the cause.
    let has_failed = matches!(exit.status, Status::Code(1..=74 | 76..) | Status::Signal(_));
    if has_failed
        && step == Step::Command
        && spawn_blocking(move || node.pool.is_full()).await.unwrap_or(false)
    {
        exit.status = Status::DiskFull;
    }
    exit
}
