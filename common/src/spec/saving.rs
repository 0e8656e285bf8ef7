//! How a task goes on from one attempt to the next: checkpoints and rounds.

use super::flags::{Flags, Shown, show};
use crate::process::parse_signal;
use crate::quantity::duration;
use crate::text::Text;
use crate::time::seconds;
use clap::{ArgGroup, Args, value_parser};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// `EX_TEMPFAIL`: with this exit code, a task asks for another round.
pub const CONTINUE: i32 = 75;
const GRACE: Duration = seconds(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Saving {
    pub checkpoint: Option<Checkpoint>,
    #[serde(rename = "keeps_checkpoint")]
    pub keep_checkpoint: bool,
    pub rounds: Option<u32>,
    pub until: Option<Text>,
    /// Whether the task goes on from a checkpoint that it saved under earlier options. No command
    /// sets this: the coordinator does, for one task at a time.
    pub has_old_checkpoint: bool,
}

/// How a task that can save its state is asked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The signal that warns the task. With none, only the warning file tells it.
    pub signal: Option<i32>,
    pub grace: Duration,
    pub slice: Option<Duration>,
    /// Whether the task's processes are saved for it, and it is never warned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_processes: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save_every: Option<Duration>,
}

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("saves").multiple(true)))]
pub struct SavingArgs {
    /// The task saves into $SCAVENGE_CHECKPOINT, and gets the signal HOW before an eviction, or with `file` only the file $SCAVENGE_WARNING. With `process`, an unedited program is saved for it (never yet tried on a real GPU) [default: TERM]
    #[arg(long, value_name = "HOW", value_parser = warning, group = "saves")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "TERM")]
    checkpoint: Option<Warning>,
    /// Put the checkpoint folder into the result; alone, it implies --checkpoint
    #[arg(long, group = "saves")]
    keep_checkpoint: bool,
    /// With --checkpoint=process, save this often [default: by the cost of a save and the rate of evictions]
    #[arg(long, value_name = "D", value_parser = duration)]
    save_every: Option<Duration>,
    /// How long a task has to save [default: 60s]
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
    until: Option<Text>,
}

/// How a task is warned.
#[derive(Clone, Copy, PartialEq)]
enum Warning {
    Signal(i32),
    File,
    /// It is not, as its processes are saved for it.
    Process,
}

impl Saving {
    /// Whether an attempt inherits the folders of the one before.
    pub fn resumes(&self) -> bool {
        self.checkpoint.is_some()
            || self.rounds.is_some()
            || self.until.is_some()
            || self.has_old_checkpoint
    }

    pub fn saves_processes(&self) -> bool {
        self.checkpoint.is_some_and(|it| it.is_of_processes)
    }

    /// Whether the task has a folder to save into.
    pub fn saves_itself(&self) -> bool {
        self.resumes() && !self.saves_processes()
    }

    /// The number of rounds, if it is fixed. With `until`, `rounds` is only a cap.
    pub fn fixed_rounds(&self) -> Option<u32> {
        self.rounds.filter(|_| self.until.is_none())
    }

    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { checkpoint, keep_checkpoint, rounds, until; has_old_checkpoint } = self);
        if let Some(checkpoint) = &self.checkpoint {
            show!(flags, Checkpoint { grace, slice, save_every; signal, is_of_processes } = checkpoint);
        }
    }
}

impl Checkpoint {
    /// The checkpoint of `--checkpoint=process` alone.
    pub const OF_PROCESSES: Self =
        Self { signal: None, grace: GRACE, slice: None, is_of_processes: true, save_every: None };

    /// The checkpoint of a task that saves itself when it is warned.
    pub const fn on_warning(signal: Option<i32>, grace: Duration) -> Self {
        Self { signal, grace, is_of_processes: false, ..Self::OF_PROCESSES }
    }

    /// How long before the end of a worker that lives for `lifetime` the warning comes.
    pub fn lead(&self, lifetime: Duration) -> Duration {
        self.grace.min(lifetime / 3)
    }
}

impl Shown for Checkpoint {
    fn shown(&self) -> Option<String> {
        let name = |number| Signal::try_from(number).map_or("?", Signal::as_str);
        let silent = if self.is_of_processes { "process" } else { "file" };
        Some(self.signal.map_or(silent, name).to_owned())
    }
}

impl SavingArgs {
    /// Whether `--save-every` is given for a task that saves itself, or not at all.
    pub fn has_a_vain_interval(&self) -> bool {
        self.save_every.is_some() && self.checkpoint != Some(Warning::Process)
    }
}

impl From<&SavingArgs> for Saving {
    fn from(args: &SavingArgs) -> Self {
        let SavingArgs { checkpoint, keep_checkpoint, save_every, grace, slice, rounds, ref until } =
            *args;
        let has_rounds = rounds.is_some() || until.is_some();
        let is_implied = slice.is_some() || (keep_checkpoint && !has_rounds);
        let warning = checkpoint.or(is_implied.then_some(Warning::Signal(Signal::SIGTERM as i32)));
        let grace = grace.unwrap_or(GRACE);
        let checkpoint = warning.map(|warning| Checkpoint {
            signal: if let Warning::Signal(number) = warning { Some(number) } else { None },
            grace,
            slice,
            is_of_processes: warning == Warning::Process,
            save_every,
        });
        Self {
            checkpoint,
            keep_checkpoint,
            rounds,
            until: until.clone(),
            has_old_checkpoint: false,
        }
    }
}

fn warning(text: &str) -> Result<Warning, &'static str> {
    match parse_signal(text) {
        None if text.eq_ignore_ascii_case("file") => Ok(Warning::File),
        None if text.eq_ignore_ascii_case("process") => Ok(Warning::Process),
        None | Some(Signal::SIGKILL | Signal::SIGSTOP) => Err(
            "name a signal that a program can catch, as in TERM, INT or USR1, or say file or process",
        ),
        Some(signal) => Ok(Warning::Signal(signal as i32)),
    }
}
