//! What must exist before a command starts.

pub mod folders;
pub mod mps;
mod setup;

use crate::machine::{Job, Prerequisite, Provision, Setback};
use crate::runner::Workshop;
use scavenge_common::verdict::Failure;
use std::sync::Arc;

pub async fn provide(
    shop: &Workshop,
    key: &Prerequisite,
    job: &Job,
    earlier: &[Arc<Provision>],
) -> Result<Provision, Setback> {
    let environment = shop.node.environment(&job.spec, earlier);
    match key {
        Prerequisite::Setup { .. } => match setup::run(shop, &job.spec, environment).await {
            Ok(variables) => Ok(Provision::Variables(variables)),
            Err(exit) => Err((Failure::Setup(exit.status.to_string()), exit.last_words)),
        },
        Prerequisite::Mps => Ok(mps::provide(shop, environment).await),
    }
}

pub async fn release(shop: &Workshop, key: &Prerequisite) {
    match key {
        Prerequisite::Setup { .. } => {}
        Prerequisite::Mps => mps::stop(shop).await,
    }
}
