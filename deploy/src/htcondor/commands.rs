//! Running HTCondor's commands.

use crate::backend::SchedulerInfo;
use crate::running::{self, call, own_variables};
use crate::types::Refusal;
use scavenge_common::fleet::Site;
use serde::de::DeserializeOwned;
use tokio::process::Command;

pub(super) const INFO: SchedulerInfo = SchedulerInfo {
    name: "htcondor",
    title: "HTCondor",
    submitter: "condor_submit",
    lister: "condor_q",
    options: &["gres", "cpus-per-task", "mem", "time", "submit-line"],
    if_rejected: "`man condor_submit` describes each --submit-line",
    if_too_small: "ask for less, or for larger pilots with --gres and --cpus-per-task",
};

/// The variables that choose the pool of machines and the access point.
pub(super) const SITE_VARIABLES: [&str; 5] = [
    "CONDOR_CONFIG",
    "_CONDOR_COLLECTOR_HOST",
    "_CONDOR_CREDD_HOST",
    "_CONDOR_SCHEDD_HOST",
    "_CONDOR_SCHEDD_NAME",
];

/// Signs, in lower case, that no daemon gave an answer.
const NO_ANSWER_SIGNS: [&str; 8] = [
    "cannot run",
    "timed out",
    "failed to connect",
    "can't find address",
    "failed to fetch",
    "communication",
    "couldn't contact",
    "neither the environment variable condor_config",
];

/// The site that HTCondor's commands reach from this host.
pub(super) fn own_site() -> Site {
    Site::of(INFO.name, own_variables(&SITE_VARIABLES))
}

pub(super) fn command(program: &str, site: &Site) -> Command {
    let mut command = running::command(program);
    command.envs(site.0.iter().flatten().map(|(name, value)| (name, value.os())));
    command
}

pub(super) async fn run(command: Command, input: &[u8]) -> Result<String, Refusal> {
    call(command, input, &[]).await.map_err(|words| {
        let lower = words.to_lowercase();
        if NO_ANSWER_SIGNS.iter().any(|sign| lower.contains(sign)) {
            Refusal::Unanswered(words)
        } else if lower.contains("max_jobs_") {
            Refusal::AtLimit(words)
        } else {
            Refusal::Rejected(words)
        }
    })
}

/// Runs `command`, and returns these `attributes` of each job or slot that it lists.
pub(super) async fn ads<T: DeserializeOwned>(
    mut command: Command,
    attributes: &str,
) -> Result<Vec<T>, Refusal> {
    command.args(["-json", "-attributes", attributes]);
    let printed = run(command, b"").await?;
    // With nothing to list, the command prints nothing.
    if printed.trim().is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str(&printed)
        .map_err(|error| Refusal::Rejected(format!("cannot read what HTCondor lists: {error}")))
}

/// The value of a setting on this host.
pub(super) async fn setting(site: &Site, name: &str) -> Option<String> {
    let mut ask = command("condor_config_val", site);
    ask.arg(name);
    Some(run(ask, b"").await.ok()?.trim().to_owned())
}
