//! A spec as pools and messages hold it, with all of its options side by side under `limits`.

use super::{Attachments, BatchSpec, Caps, JobOptions, Kind, Links, Options, Recipe, Script};
use crate::environment::Environment;
use crate::ids::Name;
use crate::process_settings::ProcessSettings;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSpec {
    name: Name,
    recipe: Recipe,
    limits: Limits,
    environment: Environment,
    #[serde(default)]
    inheritance: Option<ProcessSettings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    script: Option<Box<Script>>,
}

#[derive(Serialize, Deserialize)]
struct Limits {
    #[serde(flatten)]
    options: Options,
    #[serde(flatten)]
    links: Links,
    #[serde(flatten)]
    caps: Caps,
    #[serde(flatten)]
    attachments: Attachments,
    #[serde(default)]
    job: Option<JobOptions>,
}

impl From<StoredSpec> for BatchSpec {
    fn from(stored: StoredSpec) -> Self {
        let StoredSpec { name, recipe, limits, environment, inheritance: process_settings, script } =
            stored;
        let Limits { options, links, caps, attachments, job } = limits;
        let kind = script.map_or(Kind::Command, |script| {
            Kind::JobScript(Box::new(Script { options: job.unwrap_or_default(), ..*script }))
        });
        Self {
            name,
            kind,
            recipe,
            options,
            links,
            caps,
            attachments,
            environment,
            process_settings,
        }
    }
}

impl From<BatchSpec> for StoredSpec {
    fn from(spec: BatchSpec) -> Self {
        let BatchSpec {
            name,
            kind,
            recipe,
            options,
            links,
            caps,
            attachments,
            environment,
            process_settings,
        } = spec;
        let script = match kind {
            Kind::Command => None,
            Kind::JobScript(script) => Some(script),
        };
        let job = script.as_ref().map(|script| script.options);
        let limits = Limits { options, links, caps, attachments, job };
        Self { name, recipe, limits, environment, inheritance: process_settings, script }
    }
}
