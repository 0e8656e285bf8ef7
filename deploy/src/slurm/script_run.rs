//! What Slurm would tell a job script, for one that runs as a task. Nothing here does I/O.

use super::calls::{OwnJob, ScriptJob, Steps};
use super::pattern::JobFields;

use super::variables::{ARRAY_ID, ARRAY_INDEX, ARRAY_PREFIX, JOB_ID, JOB_NAME, OPEN_MODE};
use scavenge_common::environment::Environment;
use scavenge_common::ids::JobId;
use scavenge_common::spec::Script;
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use std::collections::BTreeSet;
use std::time::Duration;

/// The prefixes of variables that are about the pilot's job, and that the script's job may lack.
const PILOTS_OWN: [&str; 4] =
    [ARRAY_PREFIX, "SLURM_STEP", "SLURM_RESTART_COUNT", "SLURM_JOB_END_TIME"];

/// One start of a script.
pub struct ScriptRun<'a> {
    pub script: &'a Script,
    /// The number of the script's task.
    pub number: u32,
    /// The task's input, if that is a number.
    pub index: Option<u64>,
    pub round: u32,
    /// How often this round has been started before.
    pub restarts: u32,
    pub folder: &'a Text,
    pub node: &'a str,
    pub pilot: Option<JobId>,
    /// Whether the script has its pilot to itself.
    pub owns_its_pilot: bool,
    pub shows_pilots_id: bool,
    pub started: Timestamp,
    pub time_limit: Option<Duration>,
    /// When the script's time or its pilot's is up.
    pub ends: Option<Timestamp>,
}

/// Takes those of the `pilots` variables out that are about its own job.
pub fn remove_the_pilots(variables: &mut Environment, pilots: &Environment) {
    let names = pilots.iter().map(|(name, _)| name.lossy());
    let own = names.filter(|name| PILOTS_OWN.iter().any(|it| name.starts_with(it)));
    own.for_each(|name| variables.remove(&name));
}

impl ScriptRun<'_> {
    fn job(&self) -> JobFields {
        let Self { script, round, .. } = *self;
        JobFields {
            id: script.job_id(self.number, round),
            element: self.index.filter(|_| script.is_array).map(|it| (script.array_id(round), it)),
            name: script.job_name.clone(),
            restarts: self.restarts,
        }
    }

    /// The files for the script's standard input, output and error.
    pub fn files(&self, variables: &Environment) -> [Text; 3] {
        let user = variables.get("SLURM_JOB_USER").or(variables.get("USER")).cloned();
        let (job, user) = (self.job(), user.unwrap_or_default());
        self.script.streams.each_ref().map(|pattern| {
            let name = job.file(pattern.bytes(), None, self.node, &user.lossy());
            Text::from(self.folder.path().join(name.path()))
        })
    }

    pub fn set_variables(&self, variables: &mut Environment) {
        let (job, restarts) = (self.job(), self.restarts);
        let id = self.pilot.filter(|_| self.shows_pilots_id).unwrap_or(job.id).0;
        let numbers = [
            (JOB_ID[0], Some(id)),
            (JOB_ID[1], Some(id)),
            (ARRAY_ID, job.element.map(|(array, _)| array.0)),
            (ARRAY_INDEX, job.element.map(|(_, index)| index)),
            ("SLURM_RESTART_COUNT", (restarts > 0).then_some(restarts.into())),
            ("SLURM_JOB_START_TIME", Some(self.started.0 / 1000)),
            ("SLURM_JOB_END_TIME", self.ends.map(|end| end.0 / 1000)),
            ("SLURM_JOB_NUM_NODES", Some(1)),
            ("SLURM_NNODES", Some(1)),
        ];
        let zeros = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"];
        for (name, number) in numbers.into_iter().chain(zeros.map(|name| (name, Some(0)))) {
            number.into_iter().for_each(|number| variables.set(name, number.to_string()));
        }
        if variables.get("SLURM_JOB_SLUID").is_some() {
            variables.set("SLURM_JOB_SLUID", job.sluid());
        }
        if self.script.appends {
            variables.set(OPEN_MODE, "a");
        }
        variables.set(JOB_NAME, job.name);
        for name in ["SLURMD_NODENAME", "SLURM_JOB_NODELIST", "SLURM_NODELIST"] {
            variables.set(name, self.node);
        }
    }

    /// All that the shims must know of the script's job, which has these [`files`](Self::files).
    /// `given` names the variables that are not the user's.
    pub fn for_shims(&self, [input, output, error]: &[Text; 3], given: BTreeSet<String>) -> OwnJob {
        let (script, job) = (self.script, self.job());
        let restarts = [("Restarts", self.restarts.to_string())];
        let limit = self.time_limit.map(|limit| ("TimeLimit", clock(limit.as_secs())));
        let texts = [
            ("JobName", &script.job_name),
            ("Command", &script.path),
            ("WorkDir", self.folder),
            ("StdErr", error),
            ("StdIn", input),
            ("StdOut", output),
        ];
        let texts = texts.map(|(name, it)| (name, it.lossy().into()));
        let fields = restarts.into_iter().chain(limit).chain(texts);
        let fields = fields.map(|(name, value)| (name.to_owned(), value)).collect();
        let steps = match (self.owns_its_pilot, script.options.signal) {
            (true, None) => Steps::All,
            (true, Some(_)) => Steps::AllButAPlainOne,
            (false, _) => Steps::OfSeveralProcesses,
        };
        let script = Some(ScriptJob { steps, given, fields });
        OwnJob { id: job.id, element: job.element, pilot: self.pilot, script }
    }
}

/// Formats a time limit as Slurm shows it.
fn clock(seconds: u64) -> String {
    let days = Some(seconds / 86400).filter(|days| *days > 0).map(|days| format!("{days}-"));
    let (hours, minutes) = (seconds / 3600 % 24, seconds / 60 % 60);
    format!("{}{hours:02}:{minutes:02}:00", days.unwrap_or_default())
}
