//! One job that tries a site out.

use super::commands::{ask, command, run};
use super::pilots::{OUR_OPTIONS, job_id, log_option};
use super::reasons::{Circumstances, delay};
use super::{listing, options, script};
use crate::terms::{Delay, JobState, Refusal};
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::JobId;
use scavenge_common::text::Text;
use std::path::Path;

pub struct Probe<'a> {
    spec: &'a FleetSpec,
    pub job: JobId,
}

impl<'a> Probe<'a> {
    /// Submits a job like a pilot that runs `words` instead, and prints to `JOB.log` in `folder`.
    pub async fn submit(
        spec: &'a FleetSpec,
        words: &[Text],
        folder: &Path,
    ) -> Result<Self, Refusal> {
        let mut sbatch = command("sbatch", &spec.site);
        // Of two limits sbatch takes the last, and a short job starts sooner.
        sbatch.arg("--time=2").args(&spec.sbatch).arg(log_option(folder)).current_dir(folder);
        sbatch.args(OUR_OPTIONS).arg("--job-name=scavenge_doctor");
        Ok(Self { spec, job: job_id(run(sbatch, &script::becoming(words)).await?)? })
    }

    /// Slurm's word for its state, and why it is pending if it is. `None` once it has ended.
    pub async fn state(&self) -> Result<Option<(String, Option<Delay>)>, Refusal> {
        let job = &self.job.to_string();
        let listed =
            match ask("squeue", &self.spec.site, &["-h", "-O", "State:|,Reason:", "-j", job]).await
            {
                Err(refusal) if refusal.words().contains("Invalid job id") => return Ok(None),
                listed => listed?,
            };
        let partitions = options::partition(&self.spec.sbatch).unwrap_or_default();
        let circumstances = Circumstances { job, partitions, has_used_resources: true };
        let row = listed.lines().find_map(|line| line.split_once('|'));
        Ok(row.and_then(|(state, reason)| match listing::state_of(state) {
            Some(JobState::Over(_)) => None,
            Some(_) => Some((state.to_owned(), None)),
            None => Some((state.to_owned(), delay(reason.trim(), circumstances))),
        }))
    }

    pub async fn cancel(&self) {
        let _ = ask("scancel", &self.spec.site, &[&self.job.to_string()]).await;
    }
}
