//! The lines that users add to a pilot's submit description.

use scavenge_common::problem::Problem;

/// Keys that would hide a pilot from us, or make it something else.
const RESERVED: [&str; 15] = [
    "args",
    "arguments",
    "dollar",
    "error",
    "executable",
    "initial_dir",
    "initialdir",
    "iwd",
    "my.scavengefleet",
    "my.scavengeguarded",
    "my.scavengepool",
    "output",
    "queue",
    "transfer_executable",
    "universe",
];
/// Keys whose values the coordinator has to know, and the option for each.
const REQUESTS: [(&str, &str); 3] = [
    ("request_gpus", "--gres gpu:N"),
    ("request_cpus", "--cpus-per-task"),
    ("request_memory", "--mem"),
];

/// Checks a `--submit-line`, and returns it as `KEY = VALUE`, which can set no other key.
pub(super) fn checked(line: &str) -> Result<String, Problem> {
    let refuse = |cause: &str, hint: String| {
        Err(Problem::usage(format!("--submit-line {line:?} {cause}"), hint))
    };
    let (key, value) = line.split_once('=').unwrap_or_default();
    let (key, value) = (key.trim(), value.trim());
    let name = key.strip_prefix('+').unwrap_or(key);
    let is_a_name = name.starts_with(|it: char| it.is_ascii_alphabetic())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "._".contains(it));
    let canonical = key.replacen('+', "my.", 1).to_lowercase();
    if !is_a_name || value.contains(char::is_control) || value.ends_with('\\') {
        refuse(
            "is not one line of KEY = VALUE",
            "write it as in --submit-line 'accounting_group = lab', once for each line".into(),
        )
    } else if RESERVED.contains(&&*canonical) {
        refuse("sets what scavenge has to set itself", "leave it out".into())
    } else if let Some((_, option)) = REQUESTS
        .iter()
        .find(|it| it.0.replace('_', "") == canonical.trim_start_matches("my.").replace('_', ""))
    {
        refuse("sets what has an option of its own", format!("use {option}"))
    } else {
        Ok(format!("{key} = {value}"))
    }
}

pub(super) fn has_key(lines: &[String], key: &str) -> bool {
    lines.iter().any(|line| line.split(' ').next().is_some_and(|it| it.eq_ignore_ascii_case(key)))
}
