//! Calls of `scancel` and `scontrol requeue`. Each function gives `None` for a call that leaves the
//! task's own job alone.

use super::{Call, JobAction, SignalScope};
use crate::slurm::options::long_option;
use lexopt::{Arg, Parser, ValueExt};
use nix::sys::signal::Signal;
use scavenge_common::ids::JobId;
use scavenge_common::process::parse_signal;
use std::ffi::OsString;

const SCANCEL_FLAGS: [(char, &str); 6] = [
    ('b', "batch"),
    ('f', "full"),
    ('H', "hurry"),
    ('i', "interactive"),
    ('Q', "quiet"),
    ('v', "verbose"),
];
const SCANCEL_VALUES: [(char, &str); 10] = [
    ('A', "account"),
    ('M', "clusters"),
    ('n', "name"),
    ('p', "partition"),
    ('q', "qos"),
    ('R', "reservation"),
    ('s', "signal"),
    ('t', "state"),
    ('u', "user"),
    ('w', "nodelist"),
];

pub(super) fn scancel(arguments: &[OsString], job: JobId) -> Option<Call> {
    let (mut parser, mut options, mut jobs) = (Parser::from_args(arguments), vec![], vec![]);
    let (mut signal, mut scope) = (Signal::SIGKILL, SignalScope::Catchers);
    let known = || SCANCEL_FLAGS.into_iter().chain(SCANCEL_VALUES);
    while let Some(argument) = parser.next().ok()? {
        let name = match argument {
            Arg::Value(list) => {
                jobs.push(list.into_string().ok()?);
                continue;
            }
            Arg::Short(letter) => known().find(|(short, _)| *short == letter)?.1,
            Arg::Long(bare @ ("me" | "ctld")) => {
                options.push(format!("--{bare}"));
                continue;
            }
            Arg::Long(typed) => long_option(typed, known().map(|(_, long)| long))?,
        };
        let mut option = format!("--{name}");
        if SCANCEL_VALUES.iter().any(|(_, long)| *long == name) {
            let value = parser.value().ok()?.string().ok()?;
            match name {
                "signal" => signal = parse_signal(&value)?,
                // The task's own job is running, so a call for another state passes it by.
                "state" if !["R", "RUNNING"].contains(&&*value.to_uppercase()) => return None,
                _ => {}
            }
            option = format!("{option}={value}");
        }
        scope = match name {
            "batch" => SignalScope::Top,
            "full" => SignalScope::All,
            _ => scope,
        };
        options.push(option);
    }
    let action = if signal == Signal::SIGKILL {
        JobAction::Cancel
    } else {
        JobAction::Signal(signal as i32, scope)
    };
    split(action, options, &jobs, job)
}

pub(super) fn scontrol(arguments: &[OsString], job: JobId) -> Option<Call> {
    let words: Vec<String> =
        arguments.iter().map(|it| it.to_str().map(Into::into)).collect::<Option<_>>()?;
    let at = words.iter().position(|word| !word.starts_with('-'))?;
    let verb = words[at].to_lowercase();
    if !(verb.len() >= 3 && "requeue".starts_with(&verb) || verb == "requeuehold") {
        return None;
    }
    let names_jobs = |word: &String| word.contains(|it: char| it.is_ascii_digit());
    let (jobs, others): (Vec<String>, Vec<String>) = words.into_iter().partition(names_jobs);
    let lists: Vec<String> =
        jobs.iter().map(|it| it.rsplit('=').next().unwrap_or(it).to_owned()).collect();
    split(JobAction::Requeue, others, &lists, job)
}

/// Splits a call into `action` for the task's own job, and the same call to Slurm for the other
/// jobs in `lists`.
fn split(
    action: JobAction,
    mut options: Vec<String>,
    lists: &[String],
    job: JobId,
) -> Option<Call> {
    let own = [job.to_string(), format!("{job}.batch")];
    let is_own = |id: &str| own.iter().any(|it| it == id);
    let has_own = |list: &String| list.split(',').any(is_own);
    if !lists.iter().any(has_own) {
        return None;
    }
    let without_own =
        |list: &String| list.split(',').filter(|id| !is_own(id)).collect::<Vec<_>>().join(",");
    let others: Vec<String> = lists.iter().map(without_own).filter(|it| !it.is_empty()).collect();
    let has_others = !others.is_empty();
    options.extend(others);
    let for_slurm = has_others.then(|| options.into_iter().map(OsString::from).collect());
    Some(Call::Split { action: Some(action), for_slurm })
}
