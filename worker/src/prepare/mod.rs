//! What must exist before a command starts.

mod container;
pub mod folders;
pub mod mps;
pub mod setup;
mod staged;

use crate::machine::{Prerequisite, Provision, Setback, Work};
use crate::workshop::Workshop;
use scavenge_common::tree;
use scavenge_common::verdict::Failure;
use std::path::Path;
use std::sync::Arc;
use tokio::task::spawn_blocking;

pub async fn provide(
    shop: &Workshop,
    key: &Prerequisite,
    work: &Work,
    earlier: &[Arc<Provision>],
) -> Result<Provision, Setback> {
    shop.freshness.ensure(&shop.node.pool, work).await;
    let environment = shop.node.environment(&work.spec, earlier);
    match key {
        Prerequisite::Setup { .. } => match setup::run(shop, &work.spec, environment).await {
            Ok((variables, inheritance)) => Ok(Provision::Setup(variables, inheritance)),
            Err(exit) => Err((Failure::Setup(exit.status.to_string()), exit.last_words)),
        },
        Prerequisite::Mps => Ok(mps::provide(shop, environment).await),
        Prerequisite::CardModes => {
            Ok(Provision::ExclusiveCards(shop.gauges.exclusive(&shop.node.devices).await))
        }
        Prerequisite::Container { .. } => {
            match container::provide(shop, &work.spec, environment).await {
                Ok(image) => Ok(Provision::Container(image)),
                Err(cause) => Err((Failure::Container(cause), String::new())),
            }
        }
        Prerequisite::Staged(file) => match staged::copy(&shop.node, &work.spec.name, file).await {
            Ok(path) => Ok(Provision::File(path)),
            Err(cause) => Err((Failure::CannotStart(cause), String::new())),
        },
    }
}

pub async fn release(shop: &Workshop, provision: &Provision) {
    let folder = match provision {
        Provision::Mps { .. } => return mps::stop(shop).await,
        Provision::File(path) => path.parent(),
        Provision::Container(image) => image.is_unpacked.then(|| image.path.path()),
        Provision::Setup(..) | Provision::ExclusiveCards(_) => None,
    };
    if let Some(folder) = folder.map(Path::to_owned) {
        spawn_blocking(move || tree::remove(&folder));
    }
}
