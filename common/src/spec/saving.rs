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
}

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("saves").multiple(true)))]
pub struct SavingArgs {
    /// The task saves into $SCAVENGE_CHECKPOINT, and gets SIGNAL before an eviction; with `file`, only the file $SCAVENGE_WARNING appears [default: TERM]
    #[arg(long, value_name = "SIGNAL", value_parser = warning, group = "saves")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "TERM")]
    checkpoint: Option<Warning>,
    /// Put the checkpoint folder into the result; alone, it implies --checkpoint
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
    until: Option<Text>,
}

/// How a task is warned: by the signal of this number, or by a file alone.
#[derive(Clone, Copy)]
struct Warning(Option<i32>);

impl Saving {
    /// Whether an attempt inherits the folders of the one before.
    pub fn resumes(&self) -> bool {
        self.checkpoint.is_some()
            || self.rounds.is_some()
            || self.until.is_some()
            || self.has_old_checkpoint
    }

    /// The number of rounds, if it is fixed. With `until`, `rounds` is only a cap.
    pub fn fixed_rounds(&self) -> Option<u32> {
        self.rounds.filter(|_| self.until.is_none())
    }

    pub(super) fn show(&self, flags: &mut Flags) {
        show!(flags, Self { checkpoint, keep_checkpoint, rounds, until; has_old_checkpoint } = self);
        if let Some(checkpoint) = &self.checkpoint {
            show!(flags, Checkpoint { grace, slice; signal } = checkpoint);
        }
    }
}

impl Checkpoint {
    /// How long before the end of a worker that lives for `lifetime` the warning comes.
    pub fn lead(&self, lifetime: Duration) -> Duration {
        self.grace.min(lifetime / 3)
    }
}

impl Shown for Checkpoint {
    fn shown(&self) -> Option<String> {
        let name = |number| Signal::try_from(number).map_or("?", Signal::as_str);
        Some(self.signal.map_or("file", name).to_owned())
    }
}

impl From<&SavingArgs> for Saving {
    fn from(args: &SavingArgs) -> Self {
        let SavingArgs { checkpoint, keep_checkpoint, grace, slice, rounds, ref until } = *args;
        let has_rounds = rounds.is_some() || until.is_some();
        let is_implied = slice.is_some() || (keep_checkpoint && !has_rounds);
        let warning = checkpoint.or(is_implied.then_some(Warning(Some(Signal::SIGTERM as i32))));
        let grace = grace.unwrap_or(GRACE);
        let checkpoint = warning.map(|Warning(signal)| Checkpoint { signal, grace, slice });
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
        None if text.eq_ignore_ascii_case("file") => Ok(Warning(None)),
        None | Some(Signal::SIGKILL | Signal::SIGSTOP) => {
            Err("name a signal that a program can catch, as in TERM, INT or USR1, or say file")
        }
        Some(signal) => Ok(Warning(Some(signal as i32))),
    }
}
