//! The task from which a job is submitted, and what the job takes over from it.

use super::ScriptSource;
use crate::client::{Client, answer_of};
use crate::parent::Parent;
use scavenge_common::fleet::FleetSpec;
use scavenge_common::ids::Name;
use scavenge_common::protocol::client::Query;
use scavenge_common::spec::BatchSpec;
use scavenge_deploy::slurm::variables::{JOB_ID, is_in_a_step};
use scavenge_deploy::types::{Job, JobAction};
use scavenge_worker::job_script::shims::{ask_worker, has_started_any, own_job};
use std::sync::Arc;

pub struct Caller {
    pub task: (Name, u32),
    /// The caller's batch, if that is a job script.
    pub job: Option<Arc<BatchSpec>>,
    /// The fleet that the caller's job runs on.
    pub fleet: Option<Box<FleetSpec>>,
}

impl Caller {
    /// `None` unless this command runs in a task of the client's pool.
    pub async fn find(client: &mut Client) -> anyhow::Result<Option<Self>> {
        // A real job that a task has submitted has that task's variables too.
        let is_in_a_real_job = own_job().is_none() && std::env::var_os(JOB_ID[0]).is_some();
        let parent = Parent::current().filter(|it| it.is_in(client.pool.root()));
        let Some(Parent { task, .. }) = parent.filter(|_| !is_in_a_real_job) else {
            return Ok(None);
        };
        client.connect_or_start().await?;
        let spec = answer_of!(BatchSpec, client.query(Query::BatchSpec(task.0.clone())).await?);
        let job = spec.filter(|spec| spec.is_job_script());
        let fleet = match job.as_ref().and_then(|job| job.options.home.fleet.clone()) {
            Some(name) => answer_of!(FleetSpec, client.query(Query::FleetSpec(name)).await?),
            None => None,
        };
        Ok(Some(Self { task, job, fleet }))
    }

    /// Waits until the caller's worker lets it submit a job. One that must not is ended meanwhile.
    pub async fn ask_to_submit(&self) {
        // A program in a step has heard of an eviction itself.
        if self.job.is_none() || is_in_a_step() || !has_started_any() {
            return;
        }
        // Slurm signals steps as a preemption starts, perhaps before the worker knows.
        let is_preempted =
            match Job::current().filter(|_| own_job().is_some_and(|it| it.pilot.is_some())) {
                Some(pilot) => pilot.is_preempted().await == Some(true),
                None => false,
            };
        let _ = ask_worker(JobAction::Submit { is_preempted });
    }

    pub fn is_local(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.options.home.local)
    }

    /// Whether `source` is the caller's own script, or the file that it was submitted from, even if
    /// that has changed since.
    pub fn runs(&self, source: &ScriptSource) -> bool {
        let Some(own) = self.job.as_ref().and_then(|job| job.script()) else { return false };
        let file = source.path.as_ref().and_then(|path| path.canonicalize().ok());
        own.text == source.text || (file.is_some() && file == own.path.path().canonicalize().ok())
    }

    /// The caller's batch, and its task unless the whole array is meant, if `word` is its job id.
    pub fn by_id(&self, word: &str) -> Option<(String, Option<u32>)> {
        let (batch, number) = (self.task.0.to_string(), self.task.1);
        let job = own_job()?;
        match job.element.is_some_and(|(array, _)| array.to_string() == word) {
            true => Some((batch, None)),
            false => job.is_own(word).then_some((batch, Some(number))),
        }
    }
}
