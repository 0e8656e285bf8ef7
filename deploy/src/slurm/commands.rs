//! Running Slurm's commands.

use super::reasons;
use crate::running::{self, call, own_variables};
use crate::types::Refusal;
use scavenge_common::fleet::Site;
use tokio::process::Command;

/// The variables that choose the cluster.
pub(crate) const SITE_VARIABLES: [&str; 3] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"];

/// The cluster that is named, or else the one that Slurm's commands reach from here.
pub fn site(cluster: Option<&str>) -> Site {
    // In a job, Slurm sets SLURM_CONF to a copy that only that node has.
    if cluster.is_none() && std::env::var_os("SLURM_JOB_ID").is_some() {
        return Site(None);
    }
    let mut variables = own_variables(&SITE_VARIABLES);
    variables.extend(cluster.map(|name| ("SLURM_CLUSTERS".into(), name.into())));
    Site(Some(variables))
}

pub(crate) fn command(program: &str, site: &Site) -> Command {
    let mut command = running::command(program);
    for (name, value) in site.0.clone().unwrap_or_else(|| own_variables(&SITE_VARIABLES)) {
        command.env(name, value.os());
    }
    command
}

/// Runs a command that takes no input, and returns what it prints.
pub(crate) async fn ask(program: &str, site: &Site, arguments: &[&str]) -> Result<String, Refusal> {
    let mut command = command(program, site);
    command.args(arguments);
    run(command, b"").await
}

/// Runs `command`, and returns what it printed, or its complaint as a refusal.
pub(crate) async fn run(command: Command, input: &[u8]) -> Result<String, Refusal> {
    call(command, input, &[]).await.map_err(reasons::refusal)
}
