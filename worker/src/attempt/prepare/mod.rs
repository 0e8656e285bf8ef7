//! What must exist before a command starts.

pub mod container;
pub mod mps;
pub mod setup;

use super::{Runner, launch};
use crate::keeper::Keepers;
use crate::machine::{PrepareError, Prepared, Prerequisite, Work};
use crate::node::Node;
use scavenge_common::text::Text;
use scavenge_common::tree;
use scavenge_common::verdict::Failure;
use std::path::Path;
use std::sync::Arc;
use tokio::task::spawn_blocking;

/// What runs `--setup` and tries a container.
pub struct Preparer<'a> {
    pub node: &'a Node,
    pub keepers: &'a Keepers,
    pub log: Text,
}

pub async fn provide(
    runner: &Runner,
    key: &Prerequisite,
    work: &Work,
    earlier: &[Arc<Prepared>],
) -> Result<Prepared, PrepareError> {
    runner.workspaces.refresh(work).await;
    if matches!(key, Prerequisite::Setup { .. }) {
        runner.workspaces.note_setup(work).await;
    }
    let environment = launch::batch_environment(&runner.node, &work.spec, earlier);
    let Runner { node, keepers, workspaces, .. } = runner;
    let preparer =
        Preparer { node, keepers, log: workspaces.setup_log(&work.spec.name, &node.name) };
    match key {
        Prerequisite::Setup { .. } => match setup::run(&preparer, &work.spec, environment).await {
            Ok((variables, process_settings)) => Ok(Prepared::Setup(variables, process_settings)),
            Err(exit) => Err((Failure::Setup(exit.status.to_string()), exit.log_tail)),
        },
        Prerequisite::Mps => Ok(mps::provide(runner, environment).await),
        Prerequisite::CardModes => {
            Ok(Prepared::ExclusiveCards(runner.gpu_monitors.exclusive(&runner.node.devices).await))
        }
        Prerequisite::Container { .. } => {
            match container::provide(&preparer, &work.spec, environment).await {
                Ok(image) => Ok(Prepared::Container(image)),
                Err(cause) => Err((Failure::Container(cause), String::new())),
            }
        }
        Prerequisite::Staged(file) => {
            let folder = runner.node.fresh_path("staged");
            match runner.workspaces.copy_staged(&work.spec.name, file, folder).await {
                Ok(path) => Ok(Prepared::File(path)),
                Err(cause) => Err((Failure::CannotStart(cause), String::new())),
            }
        }
    }
}

pub async fn release(runner: &Runner, prepared: &Prepared) {
    let folder = match prepared {
        Prepared::Mps { .. } => return mps::stop(runner).await,
        Prepared::File(path) => path.parent(),
        Prepared::Container(image) => image.is_unpacked.then(|| image.path.path()),
        Prepared::Setup(..) | Prepared::ExclusiveCards(_) => None,
    };
    if let Some(folder) = folder.map(Path::to_owned) {
        spawn_blocking(move || tree::remove(&folder));
    }
}
