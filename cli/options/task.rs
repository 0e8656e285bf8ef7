//! Task options, and the batch that they describe.

use super::{advice, duration, placeholders};
use crate::freeze::{Draft, container, snapshot::Snapshot, stage};
use crate::locate::Location;
use crate::parent::Parent;
use crate::program::{Program, check_syntax};
use crate::render::{say, shown_path, warn};
use crate::sources::Source;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, value_parser};
use nix::sys::signal::Signal;
use scavenge_common::batch::{BatchSpec, Checkpoint, Limits, Recipe};
use scavenge_common::environment::Environment;
use scavenge_common::ids::Name;
use scavenge_common::inheritance::Inheritance;
use scavenge_common::problem::Problem;
use scavenge_common::process::parse_signal;
use scavenge_common::protocol::client::{OnChange, Placement, Submission};
use scavenge_common::protocol::gang::MOST_MEMBERS;
use scavenge_common::seats::{MOST_DEVICES, Needs, WHOLE_GPU};
use scavenge_common::template::{OWN_NAMES, braces};
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const GRACE: Duration = seconds(60);

#[derive(Args)]
#[command(next_help_heading = "Task options", group(clap::ArgGroup::new("saves").multiple(true)))]
pub struct TaskOptions {
    /// The batch's name [default: the script's]
    #[arg(long, value_name = "BATCH")]
    name: Option<Name>,
    /// GPUs for each task; a fraction shares one [default: one where the worker has any]
    #[arg(long, value_name = "N", value_parser = gpus)]
    gpus: Option<u32>,
    /// CPUs for each task [default: one for a task without GPUs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65536))]
    cpus: Option<u32>,
    /// How often a failed task runs again; evictions never count
    #[arg(long, value_name = "N", default_value_t = 2)]
    retries: u32,
    /// Pause the batch at N failed tasks; 0 never does [default: at 5, if none has succeeded]
    #[arg(long, value_name = "N")]
    max_failures: Option<u32>,
    /// Fail an attempt that runs longer than this
    #[arg(long, value_name = "D", value_parser = duration)]
    timeout: Option<Duration>,
    /// How long an attempt takes, to keep it off pilots that end first [default: as measured]
    #[arg(long, value_name = "D", value_parser = duration)]
    estimate: Option<Duration>,
    /// Batches with a higher priority start first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Set a variable for the tasks (repeatable)
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(Text, Text)>,
    /// Run this in bash once per worker; the variables that it leaves are the tasks'
    #[arg(long, value_name = "CMD")]
    setup: Option<OsString>,
    /// Fail a task that does not leave this file in its output folder (repeatable)
    #[arg(long, value_name = "FILE")]
    require: Vec<OsString>,
    /// Run only on this fleet's pilots
    #[arg(long, value_name = "NAME")]
    pub fleet: Option<Name>,
    /// The task saves into $SCAVENGE_CHECKPOINT, and gets SIGNAL before an eviction; with `file`, only the file $SCAVENGE_WARNING appears [default: TERM]
    #[arg(long, value_name = "SIGNAL", value_parser = warning, group = "saves")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "TERM")]
    checkpoint: Option<Warning>,
    /// Keep the checkpoint folder with the result; alone, it implies --checkpoint
    #[arg(long, group = "saves")]
    keep_checkpoint: bool,
    /// How long a warned task has to save [default: 60s]
    #[arg(long, value_name = "D", value_parser = duration, requires = "saves")]
    grace: Option<Duration>,
    /// Warn the task after this long, and let others take a turn; implies --checkpoint
    #[arg(long, value_name = "D", value_parser = duration, group = "saves")]
    slice: Option<Duration>,
    /// Run the command N times for each task, handing its folders on; with --until, at most N
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Run another round until this line of bash succeeds
    #[arg(long, value_name = "CMD")]
    until: Option<OsString>,
    /// Start the command once for each seat, and send it task after task, as scavenge.tasks() in Python expects
    #[arg(long)]
    warm: bool,
    /// Run tasks that share a GPU under NVIDIA's MPS, each limited to its share
    #[arg(long)]
    mps: bool,
    /// Run N copies of the command together, with --gpus each, as for PyTorch DDP
    #[arg(long, value_name = "N", conflicts_with = "warm")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MOST_MEMBERS)))]
    gang: Option<u32>,
    /// Start only when this batch, and what its tasks add, is done (repeatable)
    #[arg(long, value_name = "BATCH")]
    after: Vec<Name>,
    /// Freeze this folder now, and run the tasks in the copy; what .gitignore names is linked
    #[arg(long, value_name = "DIR")]
    snapshot: Option<PathBuf>,
    /// Freeze this file now, and give the task a copy on its node, as {staged} (repeatable)
    #[arg(long, value_name = "FILE")]
    stage: Vec<PathBuf>,
    /// Run the command in this SIF file or sandbox folder, with Apptainer or Singularity
    #[arg(long, value_name = "IMAGE")]
    container: Option<PathBuf>,
    /// Join the command's words and run them in bash, with every value quoted
    #[arg(long)]
    shell: bool,
    /// Run the command as it is: replace no placeholder, and append no input
    #[arg(long)]
    no_placeholders: bool,
    /// If the command, its options or its inputs have changed, keep the batch's results and run the
    /// rest the new way
    #[arg(long, conflicts_with = "redo")]
    keep_done: bool,
    /// Delete these tasks' results and checkpoints, and compute them again. If the command has
    /// changed, that is done to the whole batch
    #[arg(long)]
    redo: bool,
    /// Compute again those of these tasks whose results are gone from the pool, or incomplete
    #[arg(long, conflicts_with = "redo")]
    pub redo_missing: bool,
    /// Print the commands, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The command, with {} for the input and {out} for its output folder
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = "Command")]
    command: Vec<OsString>,
}

/// The number of its signal, if it has one.
#[derive(Clone, Copy)]
struct Warning(Option<i32>);

impl TaskOptions {
    /// Checks all that can be checked from here.
    pub fn draft(&self, source: &Source, location: &Location) -> Result<Draft, Problem> {
        let mut inputs = source.read(&self.names_in_braces())?;
        let folder = std::env::current_dir().map_err(|error| {
            Problem::usage(
                format!("cannot tell the current folder: {error}"),
                "cd to one that exists",
            )
        })?;
        let mut recipe = Recipe {
            command: self.command.iter().cloned().map(Text::from).collect(),
            shell: self.shell,
            no_placeholders: self.no_placeholders,
            folder: folder.into(),
            variables: self.env.iter().cloned().collect(),
            setup: self.setup.clone().map(Text::from),
            container: self.container.as_deref().map(container::image).transpose()?,
            ..Recipe::default()
        };
        let spared = source
            .file()
            .into_iter()
            .chain([location.path()])
            .filter_map(|it| it.canonicalize().ok());
        let snapshot = self
            .snapshot
            .as_ref()
            .map(|it| Snapshot::take(it, &mut recipe, &inputs, spared.collect()));
        let snapshot = snapshot.transpose()?;
        let program = Program::of(&recipe);
        program.check()?;
        if let Some(script) =
            program.script().filter(|it| snapshot.as_ref().is_some_and(|all| all.leaves_out(it)))
        {
            say(format!("warning: {} is ignored, and so not frozen", shown_path(&script)));
        }
        let name = self.name.clone().unwrap_or_else(|| program.batch_name());
        recipe.script_digest = program.digest();
        recipe.setup.iter().try_for_each(|setup| check_syntax("--setup", setup))?;
        let stages = stage::attach(&self.stage, &mut recipe, &mut inputs)?;
        let environment = Environment::of_submitter(Parent::current().is_some());
        let inheritance = Some(Inheritance::current());
        let spec = BatchSpec { name, recipe, limits: self.limits(), environment, inheritance };
        placeholders::check(&spec, &inputs)?;
        inputs.first().iter().flat_map(|input| advice::on(&spec, input)).for_each(|it| warn(&it));
        let on_change = match (self.keep_done, self.redo) {
            (true, _) => OnChange::KeepDone,
            (_, true) => OnChange::Redo,
            _ => OnChange::Refuse,
        };
        let placement = self.fleet.clone().map_or(Placement::AsBefore, Placement::Fleet);
        let submission = Submission { spec, inputs, on_change, placement, parent: None };
        Ok(Draft { submission, stages, snapshot })
    }

    /// Those that could be a table's columns.
    fn names_in_braces(&self) -> Vec<String> {
        let command = if self.no_placeholders { &[][..] } else { &self.command };
        let words = command.iter().chain(&self.require).chain(&self.until);
        let names = words
            .flat_map(|word| braces(word.as_encoded_bytes()))
            .map(|(_, it)| String::from_utf8_lossy(it));
        let is_column =
            |name: &str| name.starts_with(char::is_alphabetic) && !OWN_NAMES.contains(&name);
        names.filter(|name| is_column(name)).map(Into::into).collect()
    }

    fn limits(&self) -> Limits {
        let has_rounds = self.rounds.is_some() || self.until.is_some();
        let is_implied = self.slice.is_some() || (self.keep_checkpoint && !has_rounds);
        let warning =
            self.checkpoint.or(is_implied.then_some(Warning(Some(Signal::SIGTERM as i32))));
        let (grace, slice) = (self.grace.unwrap_or(GRACE), self.slice);
        Limits {
            needs: Needs { gpus: self.gpus, cpus: self.cpus },
            retries: self.retries,
            max_failures: self.max_failures,
            timeout: self.timeout,
            estimate: self.estimate,
            priority: self.priority,
            require: self.require.iter().cloned().map(Text::from).collect(),
            fleet: None,
            local: false,
            checkpoint: warning.map(|Warning(signal)| Checkpoint { signal, grace, slice }),
            keeps_checkpoint: self.keep_checkpoint,
            rounds: self.rounds,
            until: self.until.clone().map(Text::from),
            warm: self.warm,
            mps: self.mps,
            gang: self.gang,
            after: self.after.clone(),
            stages: !self.stage.is_empty(),
            binds: Vec::new(),
        }
    }
}

/// In thousandths, rounded down so that three tasks of 0.3333 share one GPU.
fn gpus(text: &str) -> Result<u32, String> {
    match text.parse::<f64>() {
        Ok(count)
            if (0.001..1.0).contains(&count)
                || (count.fract() == 0.0 && (0.0..=MOST_DEVICES as f64).contains(&count)) =>
        {
            Ok((count * f64::from(WHOLE_GPU) + 1e-6) as u32)
        }
        _ => Err(format!(
            "give a whole number up to {MOST_DEVICES}, or a fraction below 1, as in 0.25"
        )),
    }
}

fn variable(text: OsString) -> Result<(Text, Text), &'static str> {
    Environment::split(text.as_encoded_bytes()).ok_or("write it as NAME=VALUE")
}

fn warning(text: &str) -> Result<Warning, &'static str> {
    match parse_signal(text) {
        None if text.eq_ignore_ascii_case("file") => Ok(Warning(None)),
        None | Some(Signal::SIGKILL | Signal::SIGSTOP) => {
            Err("name a signal that a program can catch, as in TERM, INT or USR1, or say file")
        }
        Some(signal) => Ok(Warning(Some(signal as i32))),
    }
}
