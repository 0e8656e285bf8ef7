//! A script written for `sbatch`, whose tasks each take themselves for a job.

use crate::environment::Environment;
use crate::ids::{JobId, Name};
use crate::text::Text;
use serde::{Deserialize, Serialize};

use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    /// The script as it was when it was submitted.
    pub text: Text,
    /// The script's path when it was submitted.
    pub path: Text,
    pub job_name: Text,
    /// The name by which commands know the job, as its batch is named after its id. Before format
    /// 7 there is none, and the batch has that name itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<Name>,
    /// The id of the job or array, which the coordinator gives it.
    pub first_id: u32,
    pub is_array: bool,
    /// Slurm's patterns for the files of the script's standard input, output and error.
    pub streams: [Text; 3],
    pub appends: bool,
    /// The variables that Slurm would set, and that are the same for each task.
    pub variables: Environment,
    /// Whether a job from before format 7 has `--pilot-job-id`.
    pub shows_pilots_id: bool,
    /// How a task may be ended. This is stored among the batch's options, and not here.
    #[serde(skip)]
    pub options: JobOptions,
}

/// What `sbatch`'s options say of how a task may be ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobOptions {
    pub signal: Option<JobSignal>,
    /// Whether `--no-requeue` forbids a second start.
    pub runs_once: bool,
}

/// What `--signal` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSignal {
    pub number: i32,
    /// Whether the signal goes to the script's shell. Otherwise it goes to the steps.
    pub is_for_the_shell: bool,
    /// How long before the time limit the signal comes.
    pub lead: Duration,
}

/// What a script gave to `sbatch` when it submitted itself. Before format 7, that was another round
/// of the same task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resubmission {
    pub arguments: Vec<Text>,
    /// The variables that differ from the batch's.
    pub variables: Environment,
}

impl Script {
    /// The job id of the whole array. Each round of a job from before format 7 has another.
    pub fn array_id(&self, round: u32) -> JobId {
        const STRIDE: u64 = 381_966_011;
        const SPAN: u64 = 1_000_000_000;
        let (first, start) = (u64::from(self.first_id), JobId::MADE_UP.start);
        match u64::from(round.saturating_sub(1)) {
            0 => JobId(first),
            rounds => JobId(start + (first.saturating_sub(start) + rounds * STRIDE) % SPAN),
        }
    }

    pub fn job_id(&self, number: u32, round: u32) -> JobId {
        JobId(self.array_id(round).0 + if self.is_array { number.into() } else { 0 })
    }
}
