//! A script written for `sbatch`, whose tasks each take themselves for a job.

use crate::environment::Environment;
use crate::ids::JobId;
use crate::text::Text;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::time::Duration;

/// The range of made-up job ids: far above Slurm's own, which end at 2^26, and within a signed
/// 32-bit number even after the largest array.
const FIRST_IDS: Range<u32> = 1_100_000_000..2_100_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    /// The script as it was when it was submitted.
    pub text: Text,
    /// The script's path when it was submitted.
    pub path: Text,
    pub job_name: Text,
    /// A key that is equal for submissions that are the same job again.
    pub identity: String,
    /// The id of the job or array in its first round.
    pub first_id: u32,
    pub is_array: bool,
    /// Slurm's patterns for the files of the script's standard input, output and error.
    pub streams: [Text; 3],
    pub appends: bool,
    /// The variables that Slurm would set, and that are the same for each task.
    pub variables: Environment,
    /// Whether `SLURM_JOB_ID` is the pilot's id, for sites that make a folder for each real job.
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

/// What a script gave to `sbatch` when it submitted itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resubmission {
    pub arguments: Vec<Text>,
    /// The variables that differ from the batch's.
    pub variables: Environment,
}

impl Script {
    pub fn random_id() -> u32 {
        fastrand::u32(FIRST_IDS)
    }

    /// The job id of the whole array. Each round is another job, as it would be under Slurm.
    pub fn array_id(&self, round: u32) -> JobId {
        // The stride is coprime to the range's length, and so large that rounds of an array do not
        // overlap.
        const STRIDE: u64 = 381_966_011;
        let offset = u64::from(self.first_id.saturating_sub(FIRST_IDS.start));
        let moved = offset + u64::from(round.saturating_sub(1)) * STRIDE;
        JobId(u64::from(FIRST_IDS.start) + moved % FIRST_IDS.len() as u64)
    }

    pub fn job_id(&self, number: u32, round: u32) -> JobId {
        JobId(self.array_id(round).0 + if self.is_array { number.into() } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::MOST_TASKS;
    use std::collections::BTreeSet;

    #[test]
    fn ids_differ_between_elements_and_rounds_and_fit_a_signed_number() {
        let script = Script { first_id: FIRST_IDS.end - 1, is_array: true, ..Script::default() };
        let all = (1..=200).flat_map(|round| (1..=900).map(move |number| (number, round)));
        let ids = BTreeSet::from_iter(all.map(|(number, round)| script.job_id(number, round).0));
        assert_eq!(ids.len(), 200 * 900);
        assert!(ids.first() > Some(&(1 << 26)));
        assert!(i32::try_from(script.job_id(MOST_TASKS as u32, 1).0).is_ok());
    }
}
