//! Calls of `scancel` and `scontrol requeue`. Each function gives `None` for a call that leaves the
//! pool's jobs alone.

use super::{JobAction, OwnJob, PoolJobs, SignalScope, Split};
use crate::slurm::options::long_option;
use lexopt::{Arg, Parser, ValueExt};
use nix::sys::signal::Signal;
use scavenge_common::ids::JobId;
use scavenge_common::process::parse_signal;
use scavenge_common::protocol::view::TaskState;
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

pub(super) fn scancel(arguments: &[OsString], job: &OwnJob) -> Option<Split> {
    let (mut parser, mut options, mut jobs) = (Parser::from_args(arguments), vec![], vec![]);
    // A job script's steps are known, so there is no need to guess at them.
    let steps = if job.script.is_some() { SignalScope::Steps } else { SignalScope::Catchers };
    let (mut signal, mut scope) = (Signal::SIGKILL, steps);
    let mut filter = PoolJobs::default();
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
                "state" => filter.states.push(value.clone()),
                "name" if job.script.is_some() => filter.names.push(value.clone()),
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
    split(action, options, &jobs, filter, job)
}

pub(super) fn scontrol(arguments: &[OsString], job: &OwnJob) -> Option<Split> {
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
    split(JobAction::Requeue, others, &lists, PoolJobs::default(), job)
}

/// Splits a call for the jobs in `lists`. The task's own gets `action`, and Slurm gets the same
/// call for the jobs that are real.
fn split(
    action: JobAction,
    options: Vec<String>,
    lists: &[String],
    mut pools: PoolJobs,
    job: &OwnJob,
) -> Option<Split> {
    let (mut own, mut real, cancels) = (None, Vec::new(), action == JobAction::Cancel);
    let ids = Vec::from_iter(lists.iter().flat_map(|list| list.split(',')));
    for &id in &ids {
        if job.is_own(id.trim_end_matches(".batch")) {
            own = Some(action.clone()).filter(|_| pools.includes(TaskState::Running));
        } else if cancels && JobId::with_index(id).is_some_and(|(id, _)| id.is_made_up()) {
            pools.ids.push(id.to_owned());
        } else {
            real.push(id.to_owned());
        }
    }
    let is_by_name = ids.is_empty() && cancels && !pools.names.is_empty();
    if !is_by_name && real.len() == ids.len() {
        return None;
    }
    let is_for_slurm = !real.is_empty() || (is_by_name && job.pilot.is_some());
    Some(Split {
        for_slurm: is_for_slurm
            .then(|| options.into_iter().chain(real).map(OsString::from).collect()),
        cancelled: if is_by_name || !pools.ids.is_empty() { pools } else { PoolJobs::default() },
        action: own,
    })
}
