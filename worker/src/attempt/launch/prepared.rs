//! What a command takes from the prerequisites that were prepared for it.

use crate::keeper::Command;
use crate::machine::{Image, Launch, MpsDaemon, Prepared};
use crate::node::Node;
use scavenge_common::environment::Environment;
use scavenge_common::process_settings::ProcessSettings;
use scavenge_common::spec::BatchSpec;
use std::path::PathBuf;
use std::sync::Arc;

/// A command that has nothing but its umask and `ulimit`s: the submitter's, or `--setup`'s.
pub fn base_command(node: &Node, spec: &BatchSpec, prepared: &[Arc<Prepared>]) -> Command {
    let is_from_setup = left_by_setup(prepared).is_some();
    let ulimits = settings(spec, prepared).map(|it| node.ulimits.changes(it, is_from_setup));
    Command {
        umask: Some(umask(node, spec, prepared)),
        ulimits: ulimits.unwrap_or_default(),
        ..Command::default()
    }
}

pub fn umask(node: &Node, spec: &BatchSpec, prepared: &[Arc<Prepared>]) -> u32 {
    settings(spec, prepared).map_or(node.umask, |it| it.umask)
}

fn settings<'a>(spec: &'a BatchSpec, prepared: &'a [Arc<Prepared>]) -> Option<&'a ProcessSettings> {
    left_by_setup(prepared).map(|(_, settings)| settings).or(spec.process_settings.as_ref())
}

pub fn left_by_setup(prepared: &[Arc<Prepared>]) -> Option<(&Environment, &ProcessSettings)> {
    match prepared.first().map(Arc::as_ref) {
        Some(Prepared::Setup(variables, settings)) => Some((variables, settings)),
        _ => None,
    }
}

pub fn mps_daemon(launch: &Launch) -> Option<&MpsDaemon> {
    launch.prepared.iter().find_map(|it| match &**it {
        Prepared::Mps { daemon, .. } => daemon.as_ref(),
        _ => None,
    })
}

pub fn image(launch: &Launch) -> Option<&Image> {
    launch.prepared.iter().find_map(|it| match &**it {
        Prepared::Container(image) => Some(image),
        _ => None,
    })
}

pub fn staged_files(launch: &Launch) -> Vec<PathBuf> {
    let file = |it: &Arc<Prepared>| match &**it {
        Prepared::File(path) => Some(path.clone()),
        _ => None,
    };
    launch.prepared.iter().filter_map(file).collect()
}
