//! The calls of a job script, whose job has an id that Slurm has never heard of.

use super::{After, Call, JobAction, SignalScope, own_job, srun};
use crate::slurm::pattern::{JobFields, fill};
use crate::slurm::sbatch::{Dependency, Line};
use crate::slurm::variables::JOB_ID;
use scavenge_common::environment::Environment;
use scavenge_common::ids::JobId;
use scavenge_common::spec::Resubmission;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// The further commands whose calls a shim looks at in a job script.
pub const COMMANDS: [&str; 2] = ["sbatch", "squeue"];

/// What the worker tells the shims about a script's job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptJob {
    pub id: JobId,
    /// The id of the job's array, and the job's index in it.
    pub element: Option<(JobId, u64)>,
    /// Whether the script has an `--array` line, which holds again when it submits itself.
    pub states_its_array: bool,
    pub pilot: Option<JobId>,
    /// The id that `sbatch` prints for the script's next round.
    pub next_id: JobId,
    /// The job's fields, by the names that `scontrol show job` gives them.
    pub fields: Vec<(String, String)>,
}

#[derive(Debug, PartialEq)]
pub enum ScriptCall {
    Usual(Call),
    /// The shim prints this line, once the worker knows of the job action.
    Resubmit(JobAction, String),
    /// The script submits itself as a whole array, which is a batch of its own. These are the
    /// arguments for `scavenge sbatch`.
    SubmitArray(Vec<Text>),
    /// Slurm's answer to these arguments goes through [`ScriptJob::rewrite_answer`].
    Show(Option<Vec<OsString>>),
    CancelArray,
    /// The call has no effect, for this reason.
    Ignored(&'static str),
    Refused(&'static str),
}

impl ScriptJob {
    /// Whether the caller runs in this job. That is false in a real job that the script has
    /// submitted, and that has inherited its variables.
    pub fn is_current(&self, variable: impl Fn(&str) -> Option<String>) -> bool {
        let is_own =
            |id: String| self.pilot.iter().chain([&self.id]).any(|it| it.to_string() == id);
        variable("SLURM_JOB_ID").is_none_or(is_own)
    }

    /// The variables that make Slurm's own commands act on the pilot.
    pub fn pilot_variables(&self) -> Vec<(&'static str, String)> {
        let named = |id: &JobId| JOB_ID.map(|name| (name, id.to_string()));
        self.pilot.iter().flat_map(named).collect()
    }

    /// Where the script was when it was submitted.
    pub fn submitted_path(&self) -> Option<&str> {
        self.fields.iter().find(|(name, _)| name == "Command").map(|(_, path)| path.as_str())
    }

    /// Interprets a call from the script. `is_itself` says whether a file holds that same script.
    pub fn interpret(
        &self,
        command: &str,
        arguments: &[OsString],
        variable: impl Fn(&str) -> Option<String>,
        is_itself: impl Fn(&Text) -> bool,
    ) -> ScriptCall {
        let for_slurm =
            |action, words| ScriptCall::Usual(Call::Split { action, for_slurm: Some(words) });
        if command == "srun" {
            return match srun::one_process(arguments, self.id, self.element, &variable) {
                Some(process) => ScriptCall::Usual(Call::OneProcess(process)),
                None => for_slurm(Some(JobAction::Step), self.for_a_real_step(arguments, variable)),
            };
        } else if command == "sbatch" {
            let task = variable("SCAVENGE_TASK").unwrap_or_default();
            return self
                .sbatch(arguments, task.split('/').next().unwrap_or_default(), is_itself)
                .unwrap_or(for_slurm(None, arguments.to_vec()));
        }
        let own = self.with_id(arguments, self.id);
        let real = self.with_id(arguments, self.pilot.unwrap_or(self.id));
        let names_itself = self.with_id(arguments, JobId(0)) != arguments;
        let verb = arguments.iter().find(|it| !it.as_encoded_bytes().starts_with(b"-"));
        let verb = verb.map(|it| it.to_string_lossy().to_lowercase()).unwrap_or_default();
        let call = match command {
            "scancel" if self.is_its_array(arguments) => return ScriptCall::CancelArray,
            "scancel" => own_job::scancel(&own, self.id).map(for_steps),
            "scontrol" if names_itself && verb.starts_with("sho") => {
                return ScriptCall::Show(self.pilot.map(|_| real));
            }
            "scontrol" => own_job::scontrol(&own, self.id),
            _ => None,
        };
        match call {
            Some(call) => ScriptCall::Usual(call),
            None if names_itself && command != "squeue" => {
                ScriptCall::Ignored("this job is a task of scavenge's, so that has no effect")
            }
            None => for_slurm(None, real),
        }
    }

    /// Rewrites what Slurm has said of the pilot, as if it were about this job.
    pub fn rewrite_answer(&self, answer: Option<&str>) -> String {
        let Some(answer) = answer else {
            return self.fields.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        };
        let translate = |word: &str| {
            let (name, _) = word.split_once('=')?;
            let (_, value) = self.fields.iter().find(|(own, _)| own == name)?;
            Some(format!("{name}={value}{}", &word[word.trim_end().len()..]))
        };
        let words = answer.split_inclusive(char::is_whitespace);
        words.map(|word| translate(word).unwrap_or_else(|| word.to_owned())).collect()
    }

    fn is_own(&self, id: &str) -> bool {
        let element = self.element.map(|(array, index)| format!("{array}_{index}"));
        let mut names = [self.id].into_iter().chain(self.pilot).map(|it| it.to_string());
        names.any(|it| it == id) || element.is_some_and(|it| it == id)
    }

    fn is_its_array(&self, arguments: &[OsString]) -> bool {
        let as_for_one = |(array, _)| own_job::scancel(arguments, array);
        matches!(
            self.element.and_then(as_for_one),
            Some(Call::Split { action: Some(JobAction::Cancel), .. })
        )
    }

    /// Returns `arguments` with `id` wherever they name this job.
    fn with_id(&self, arguments: &[OsString], id: JobId) -> Vec<OsString> {
        let is_between = |letter: char| !(letter.is_ascii_digit() || letter == '_');
        let piece = |piece: &str| match piece.trim_end_matches(is_between) {
            number if self.is_own(number) => format!("{id}{}", &piece[number.len()..]),
            _ => piece.to_owned(),
        };
        let word = |word: &str| String::from_iter(word.split_inclusive(is_between).map(piece));
        arguments.iter().map(|it| it.to_str().map_or(it.clone(), |it| word(it).into())).collect()
    }

    /// Rewrites the arguments of a real `srun`. Slurm would otherwise name the step's files after
    /// the pilot, which other tasks run in too.
    fn for_a_real_step(
        &self,
        arguments: &[OsString],
        variable: impl Fn(&str) -> Option<String>,
    ) -> Vec<OsString> {
        let name = variable("SLURM_JOB_NAME").unwrap_or_default().into();
        let fields = JobFields { id: self.id, element: self.element, name };
        let mut words = arguments.to_vec();
        for (at, word) in words.iter_mut().enumerate() {
            let is_of = |flag: &str| {
                word.as_encoded_bytes().starts_with(flag.as_bytes())
                    || at.checked_sub(1).is_some_and(|before| arguments[before] == flag)
            };
            if ["-o", "-e", "--output", "--error"].into_iter().any(is_of) {
                *word = fill(word.as_encoded_bytes(), |it| fields.get(it)).os().into();
            } else if is_of("--jobid") {
                let pilot = self.pilot.unwrap_or(self.id);
                *word = self.with_id(&arguments[at..=at], pilot).remove(0);
            }
        }
        words
    }

    /// Interprets a call of `sbatch`. `None` for a job that Slurm itself should run.
    fn sbatch(
        &self,
        words: &[OsString],
        batch: &str,
        is_itself: impl Fn(&Text) -> bool,
    ) -> Option<ScriptCall> {
        let line = Line::parse(words, &[]).ok()?;
        let dependency = line.value("dependency").map(|it| it.lossy()).unwrap_or_default();
        let waits = Dependency::list(&dependency);
        let array = self.element.map(|(array, _)| array.to_string());
        let is_on_itself = |it: &&Dependency| {
            it.jobs.iter().any(|job| self.is_own(job) || Some(*job) == array.as_deref())
        };
        let on_itself = waits.iter().find(is_on_itself);
        let script = line.rest.split_first().filter(|(file, _)| is_itself(file));
        let Some((_, arguments)) = script else {
            return on_itself.map(|_| {
                ScriptCall::Refused(
                    "this job is a task of scavenge's, so Slurm cannot wait for it; use \
                     `scavenge sbatch --dependency=afterok:${SCAVENGE_TASK%/*}`, which waits for its batch",
                )
            });
        };
        let index = self.element.map(|(_, index)| index.to_string());
        let is_other = |indices: &Text| Some(indices.lossy().into()) != index;
        if line.value("array").map_or(self.states_its_array, is_other) {
            let mut words = line.words(|name| name != "dependency" || on_itself.is_none());
            words.extend(on_itself.map(|it| format!("--dependency={}:{batch}", it.kind).into()));
            words.push(format!("--submitted-by={}", self.next_id).into());
            return Some(ScriptCall::SubmitArray([words, line.rest.clone()].concat()));
        }
        let after = match on_itself.map(|it| it.kind) {
            Some("afterok" | "aftercorr") => After::Success,
            Some("afternotok") => After::Failure,
            _ => After::Any,
        };
        let exported = line.value("export").map_or(&[][..], Text::bytes).split(|&it| it == b',');
        let variables = exported.filter_map(Environment::split).collect();
        let action = JobAction::Resubmit(
            Resubmission { arguments: arguments.to_vec(), variables }.into(),
            after,
        );
        let before = if line.has("parsable") { "" } else { "Submitted batch job " };
        Some(ScriptCall::Resubmit(action, format!("{before}{}", self.next_id)))
    }
}

/// Aims a signal at a job script's steps. They are known, so there is no need to guess at them.
fn for_steps(call: Call) -> Call {
    match call {
        Call::Split {
            action: Some(JobAction::Signal(number, SignalScope::Catchers)),
            for_slurm,
        } => Call::Split { action: Some(JobAction::Signal(number, SignalScope::Steps)), for_slurm },
        other => other,
    }
}
