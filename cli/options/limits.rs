//! The task options that say how tasks are run, and not what they compute.

use super::duration;
use clap::{Args, value_parser};
use nix::sys::signal::Signal;
use scavenge_common::batch::{Checkpoint, Limits, Previous};
use scavenge_common::columns::{Cells, Setting};
use scavenge_common::ids::Name;
use scavenge_common::process::parse_signal;
use scavenge_common::protocol::gang::MOST_MEMBERS;
use scavenge_common::text::Text;
use scavenge_common::time::seconds;
use std::ffi::OsString;
use std::time::Duration;

const GRACE: Duration = seconds(60);

#[derive(Args)]
#[command(next_help_heading = "Task options", group(clap::ArgGroup::new("saves").multiple(true)))]
pub struct LimitOptions {
    /// GPUs for each task, or a table's {COLUMN}; a fraction shares one [default: one where the worker has any]
    #[arg(long, value_name = "N", value_parser = value_or_column(Setting::Gpus))]
    gpus: Option<Given>,
    /// CPUs for each task, or a {COLUMN} [default: one for a task without GPUs]
    #[arg(long, value_name = "N", value_parser = value_or_column(Setting::Cpus))]
    cpus: Option<Given>,
    /// Memory for each task, as in 16G, or a {COLUMN}; pilots are sized by it unless --mem is given
    #[arg(long, value_name = "SIZE", value_parser = value_or_column(Setting::Memory))]
    mem_per_task: Option<Given>,
    /// As --mem-per-task, but a worker that has less runs the task all the same, alone
    #[arg(long, value_name = "SIZE", value_parser = value_or_column(Setting::Memory), conflicts_with = "mem_per_task")]
    mem_hint: Option<Given>,
    /// How often a failed task runs again; evictions never count
    #[arg(long, value_name = "N", default_value_t = 2)]
    retries: u32,
    /// Pause the batch at N failed tasks; 0 never does [default: at 5, if none has succeeded]
    #[arg(long, value_name = "N")]
    max_failures: Option<u32>,
    /// Fail a task at once, with no retry, if it exits with this code (repeatable)
    #[arg(long, value_name = "CODE", value_parser = exit_code, value_delimiter = ',')]
    no_retry_on: Vec<i32>,
    /// Run at most N of the batch's tasks at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_running: Option<u32>,
    /// Fail an attempt that runs longer than this, or than a {COLUMN} says
    #[arg(long, value_name = "D", value_parser = value_or_column(Setting::Timeout))]
    timeout: Option<Given>,
    /// How long an attempt takes, or a {COLUMN}, to keep it off pilots that end first [default: as measured]
    #[arg(long, value_name = "D", value_parser = value_or_column(Setting::Estimate))]
    estimate: Option<Given>,
    /// Tasks with a higher priority start first; also a {COLUMN} [default: 0]
    #[arg(long, value_name = "N", value_parser = value_or_column(Setting::Priority), allow_negative_numbers = true)]
    priority: Option<Given>,
    /// Fail a task that does not leave this file in its output folder (repeatable)
    #[arg(long, value_name = "FILE")]
    require: Vec<OsString>,
    /// A file or folder that the task must write in place, as in 'out/{/.}.h5'; what an unfinished attempt left there is moved aside (repeatable)
    #[arg(long, value_name = "PATH")]
    makes: Vec<OsString>,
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
    /// When no task waits, run a second copy of each running task on another worker, and keep the first to finish; only for programs that write to {out} alone
    #[arg(long, conflicts_with_all = ["saves", "rounds", "until", "gang", "makes", "max_running"])]
    race: bool,
    /// Run N copies of the command together, with --gpus each, as for PyTorch DDP
    #[arg(long, value_name = "N", conflicts_with = "warm")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MOST_MEMBERS)))]
    gang: Option<u32>,
    /// Start only when this batch, and what its tasks add, is done (repeatable)
    #[arg(long, value_name = "BATCH")]
    after: Vec<Name>,
    /// Start only when this batch has ended, even if some of it failed (repeatable)
    #[arg(long, value_name = "BATCH")]
    after_any: Vec<Name>,
    /// Start each task when this batch's task for the same input is done; {previous} is its result folder. With no source, take that batch's inputs
    #[arg(long, value_name = "BATCH")]
    after_each: Option<Name>,
    /// Run this line of bash once when the batch ends or needs you, with a summary on its standard input
    #[arg(long, value_name = "CMD")]
    notify: Option<OsString>,
}

/// The number of its signal, if it has one.
#[derive(Clone, Copy)]
struct Warning(Option<i32>);

/// What an option was given that also takes a table's column.
#[derive(Clone)]
enum Given {
    Value(Cells),
    Column(Setting, String),
}

impl LimitOptions {
    pub fn limits(&self, has_source: bool) -> Limits {
        let has_rounds = self.rounds.is_some() || self.until.is_some();
        let is_implied = self.slice.is_some() || (self.keep_checkpoint && !has_rounds);
        let warning =
            self.checkpoint.or(is_implied.then_some(Warning(Some(Signal::SIGTERM as i32))));
        let (grace, slice) = (self.grace.unwrap_or(GRACE), self.slice);
        let mut limits = Limits {
            no_retry_on: self.no_retry_on.clone(),
            max_running: self.max_running,
            retries: self.retries,
            max_failures: self.max_failures,
            makes: self.makes.iter().cloned().map(Text::from).collect(),
            require: self.require.iter().cloned().map(Text::from).collect(),
            checkpoint: warning.map(|Warning(signal)| Checkpoint { signal, grace, slice }),
            keeps_checkpoint: self.keep_checkpoint,
            rounds: self.rounds,
            until: self.until.clone().map(Text::from),
            warm: self.warm,
            mps: self.mps,
            races: self.race,
            gang: self.gang,
            after: self.after.clone(),
            after_any: self.after_any.clone(),
            after_each: self
                .after_each
                .clone()
                .map(|batch| Previous { batch, gives_inputs: !has_source }),
            notify: self.notify.clone().map(Text::from),
            ..Limits::default()
        };
        limits.needs.is_memory_a_hint = self.mem_hint.is_some();
        let Self { gpus, cpus, mem_per_task, mem_hint, timeout, estimate, priority, .. } = self;
        for given in
            [gpus, cpus, mem_per_task, mem_hint, timeout, estimate, priority].into_iter().flatten()
        {
            match given {
                Given::Value(cells) => limits.fill(*cells),
                Given::Column(setting, name) => _ = limits.columns.0.insert(*setting, name.clone()),
            }
        }
        limits
    }
}

fn value_or_column(setting: Setting) -> impl Fn(&str) -> Result<Given, String> + Clone {
    move |text| match text.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
        Some(name) if !name.is_empty() => Ok(Given::Column(setting, name.into())),
        _ if text.is_empty() => Err("give a value, or a table's column as {NAME}".into()),
        _ => {
            let mut cells = Cells::default();
            cells.set(setting, text).map(|()| Given::Value(cells))
        }
    }
}

fn exit_code(text: &str) -> Result<i32, &'static str> {
    match text.trim().parse() {
        Ok(scavenge_worker::machine::CONTINUE) => {
            Err("75 asks for another round, and is no failure")
        }
        Ok(code @ 1..=255) => Ok(code),
        _ => Err("an exit code is a number from 1 to 255"),
    }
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
