//! A job script's command: what `sbatch` would have given it, in place of what the pilot has.

use super::variables::put_first;
use super::{Node, Paths};
use crate::keeper::{Command, JobFiles};
use crate::machine::Work;
use crate::stand_in::{JOB, SCRIPT};
use scavenge_common::environment::Environment;
use scavenge_common::script::Script;
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use scavenge_deploy::slurm::calls::script::OwnJob;
use scavenge_deploy::slurm::pattern::JobFields;
use scavenge_deploy::slurm::sbatch::directives;

/// The beginnings of variables that are about the worker's own job, and that this job may lack.
const WORKERS_OWN: [&str; 4] =
    ["SLURM_ARRAY_", "SLURM_STEP", "SLURM_RESTART_COUNT", "SLURM_JOB_END_TIME"];

impl Node {
    pub(super) fn as_a_job(
        &self,
        command: Command,
        script: &Script,
        work: &Work,
        paths: &Paths,
    ) -> Command {
        let past = work.assignment.past.as_deref().cloned().unwrap_or_default();
        let is_kept = |name: &Text| !WORKERS_OWN.iter().any(|it| name.lossy().starts_with(it));
        let kept = command.environment.iter().filter(|(name, _)| is_kept(name));
        let mut environment: Environment =
            kept.map(|(name, it)| (name.clone(), it.clone())).collect();
        for (name, value) in past.sequel.iter().flat_map(|sequel| sequel.variables.iter()) {
            // The site's are those of the pilot that it runs in now.
            if self.variables.get(&name.lossy()).is_none() {
                environment.set(&name.lossy(), value.clone());
            }
        }
        environment.extend(&script.variables);
        put_first(&mut environment, &self.stand_ins_for_scripts);

        let job = fields(script, work);
        let user = environment.get("SLURM_JOB_USER").or(environment.get("USER")).cloned();
        let user = user.unwrap_or_default();
        let streams = script.streams.each_ref().map(|pattern| {
            let name = job.file(pattern.bytes(), None, &self.name, &user.lossy());
            Text::from(command.folder.path().join(name.path()))
        });
        self.set_ids(&mut environment, script, work, &job, past.starts);
        environment.set(JOB, self.described(script, work, &job, &streams, past.starts));

        let copy = Text::from(paths.scratch.join(SCRIPT));
        let given = work.spec.recipe.command.iter().skip(1).cloned().collect();
        let arguments = past.sequel.map_or(given, |sequel| sequel.arguments);
        let argv = [interpreter(script.text.bytes()), vec![copy.clone()], arguments].concat();
        let job_files =
            JobFiles { text: script.text.clone(), copy, streams, appends: script.appends };
        Command { argv, environment, job_files: Some(job_files), ..command }
    }

    fn set_ids(
        &self,
        environment: &mut Environment,
        script: &Script,
        work: &Work,
        job: &JobFields,
        restarts: u32,
    ) {
        let pilot = self.job.as_ref().filter(|_| script.shows_pilots_id).map(|pilot| pilot.id);
        let (id, now) = (pilot.unwrap_or(job.id).0, Timestamp::now());
        let end =
            work.spec.limits.timeout.map(|limit| now + limit).into_iter().chain(self.deadline);
        let numbers = [
            ("SLURM_JOB_ID", Some(id)),
            ("SLURM_JOBID", Some(id)),
            ("SLURM_ARRAY_JOB_ID", job.element.map(|(array, _)| array.0)),
            ("SLURM_ARRAY_TASK_ID", job.element.map(|(_, index)| index)),
            ("SLURM_RESTART_COUNT", (restarts > 0).then_some(restarts.into())),
            ("SLURM_JOB_START_TIME", Some(now.0 / 1000)),
            ("SLURM_JOB_END_TIME", end.min().map(|end| end.0 / 1000)),
            ("SLURM_JOB_NUM_NODES", Some(1)),
            ("SLURM_NNODES", Some(1)),
        ];
        let zeros = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"];
        for (name, number) in numbers.into_iter().chain(zeros.map(|name| (name, Some(0)))) {
            number.into_iter().for_each(|number| environment.set(name, number.to_string()));
        }
        environment.set("SLURM_JOB_NAME", script.job_name.clone());
        for name in ["SLURMD_NODENAME", "SLURM_JOB_NODELIST", "SLURM_NODELIST"] {
            environment.set(name, &*self.name);
        }
    }

    /// For the stand-ins.
    fn described(
        &self,
        script: &Script,
        Work { assignment, spec }: &Work,
        job: &JobFields,
        [input, output, error]: &[Text; 3],
        restarts: u32,
    ) -> String {
        let numbers = [("JobId", job.id.to_string()), ("Restarts", restarts.to_string())];
        let limit = spec.limits.timeout.map(|limit| ("TimeLimit", clock(limit.as_secs())));
        let texts = [
            ("JobName", &script.job_name),
            ("Command", &script.path),
            ("WorkDir", &spec.recipe.folder),
            ("StdErr", error),
            ("StdIn", input),
            ("StdOut", output),
        ];
        let fields = numbers
            .into_iter()
            .chain(limit)
            .chain(texts.map(|(name, it)| (name, it.lossy().into())));
        let own = OwnJob {
            id: job.id,
            element: job.element,
            states_its_array: directives(script.text.bytes()).is_ok_and(|it| it.has("array")),
            pilot: self.job.as_ref().map(|pilot| pilot.id),
            next_id: script.array_id(assignment.round + 1),
            fields: fields.map(|(name, value)| (name.to_owned(), value)).collect(),
        };
        serde_json::to_string(&own).unwrap_or_default()
    }
}

fn fields(script: &Script, Work { assignment, .. }: &Work) -> JobFields {
    let index = Text::from(assignment.input.value()).lossy().parse().ok();
    JobFields {
        id: script.job_id(assignment.attempt.task.number, assignment.round),
        element: index
            .filter(|_| script.is_array)
            .map(|it| (script.array_id(assignment.round), it)),
        name: script.job_name.clone(),
    }
}

/// As Slurm shows a time limit.
fn clock(seconds: u64) -> String {
    let days = Some(seconds / 86400).filter(|days| *days > 0).map(|days| format!("{days}-"));
    let (hours, minutes) = (seconds / 3600 % 24, seconds / 60 % 60);
    format!("{}{hours:02}:{minutes:02}:00", days.unwrap_or_default())
}

/// Its `#!` line as the kernel splits it. The copy cannot be run itself where /tmp is `noexec`.
fn interpreter(script: &[u8]) -> Vec<Text> {
    let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let words = line.get(2..).unwrap_or_default().trim_ascii().splitn(2, u8::is_ascii_whitespace);
    words.map(|word| word.trim_ascii().into()).collect()
}
