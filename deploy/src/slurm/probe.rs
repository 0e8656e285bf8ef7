//! One job that tries a site out.

use super::commands::{ask, command, run};
use super::pilots::{OUR_OPTIONS, job_id, log_option};
use super::reasons::{JobContext, delay};
use super::{listing, options, script};
use crate::types::{JobState, ProbeState, Refusal};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::JobId;
use scavenge_common::text::Text;
use std::path::Path;

pub(super) async fn submit(
    spec: &FleetSpec,
    words: &[Text],
    folder: &Path,
) -> Result<JobId, Refusal> {
    let mut sbatch = command("sbatch", &spec.site);
    // A short job starts sooner. The user's own `--time` wins, as sbatch takes the last.
    sbatch.arg("--time=2").args(&spec.arguments).arg(log_option(folder)).current_dir(folder);
    sbatch.args(OUR_OPTIONS).arg("--job-name=scavenge_doctor");
    job_id(run(sbatch, &script::exec_script(words, folder)).await?)
}

pub(super) async fn state(spec: &FleetSpec, job: JobId) -> Result<Option<ProbeState>, Refusal> {
    let job = &job.to_string();
    let listed = match ask("squeue", &spec.site, &["-h", "-O", "State:|,Reason:", "-j", job]).await
    {
        Err(refusal) if refusal.message().contains("Invalid job id") => return Ok(None),
        listed => listed?,
    };
    let partitions = options::partition(&spec.arguments).unwrap_or_default();
    let context = JobContext { job, partitions, has_used_resources: true };
    let row = listed.lines().find_map(|line| line.split_once('|'));
    Ok(row.and_then(|(state, reason)| match listing::state_of(state) {
        Some(JobState::Over(_)) => None,
        Some(_) => Some(ProbeState { word: state.to_owned(), delay: None }),
        None => Some(ProbeState { word: state.to_owned(), delay: delay(reason.trim(), context) }),
    }))
}
