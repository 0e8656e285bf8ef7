//! The variables that `--export` gives a job.

use crate::parent::Parent;
use scavenge_common::environment::{Environment, belongs_to_attempt};
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::sbatch::Line;
use scavenge_deploy::variables::{belongs_to_node, of_submitter};
use std::collections::BTreeSet;
use std::process::{Command, Stdio};

/// Prefixes of the variables whose values change from one login to the next, while the
/// work does not.
const OF_THE_SESSION: [&str; 12] = [
    "CONDA_",
    "DISPLAY",
    "HOST",
    "KRB5",
    "LMOD_",
    "LOADEDMODULES",
    "MODULE",
    "SSH_",
    "TERM",
    "VIRTUAL_ENV",
    "XDG_",
    "_",
];
/// The variables with which a login shell starts.
const OF_THE_USER: [&str; 4] = ["HOME", "USER", "LOGNAME", "SHELL"];

pub struct Exported {
    pub inherited: Environment,
    /// The variables that are the job's parameters: with other values, it is another job.
    pub given: Environment,
}

impl Exported {
    pub fn by(line: &Line, script: &Text) -> Result<Self, Problem> {
        let own = of_submitter(Parent::current().is_some());
        let list = line.value("export").cloned().unwrap_or("ALL".into());
        let entries = entries(list.bytes());
        let says = |word: &str| entries.iter().any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        let (mut inherited, mut given) = (Environment::default(), Environment::default());
        if line.has("get-user-env") || !(says("ALL") || says("NIL")) {
            inherited = of_a_login()?;
        }
        if says("ALL") {
            inherited.extend(&own);
            let is_a_parameter = |name: &str| {
                !(name.ends_with("PATH") || OF_THE_SESSION.iter().any(|it| name.starts_with(it)))
            };
            let named = named_in(script, &own);
            given = named
                .iter()
                .filter(|it| is_a_parameter(&it.0.lossy()))
                .map(|(name, it)| (name.clone(), it.clone()))
                .collect();
        }
        let as_here = |name: Text| Some((name.clone(), own.get(&name.lossy())?.clone()));
        given.extend(
            &entries
                .iter()
                .filter_map(|it| Environment::split(it).or_else(|| as_here(it[..].into())))
                .collect(),
        );
        Ok(Self { inherited, given })
    }
}

/// The variables whose names appear as words in `script`.
pub fn named_in(script: &Text, variables: &Environment) -> Environment {
    let words: BTreeSet<&[u8]> =
        script.bytes().split(|it| !(it.is_ascii_alphanumeric() || *it == b'_')).collect();
    let named = variables.iter().filter(|(name, _)| words.contains(name.bytes()));
    named.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Splits the value of `--export` at commas, except within quotes that open before an entry's `=`.
fn entries(list: &[u8]) -> Vec<Vec<u8>> {
    let (mut entries, mut entry, mut quote) = (Vec::new(), Vec::new(), None);
    for &byte in list {
        match (byte, quote) {
            (b',', None) => entries.push(std::mem::take(&mut entry)),
            (b'"' | b'\'', None) if !entry.contains(&b'=') => quote = Some(byte),
            (_, Some(open)) if byte == open => quote = None,
            _ => entry.push(byte),
        }
    }
    entries.push(entry);
    entries
}

/// The variables of a fresh login shell, which Slurm gives a job in place of the submitter's.
fn of_a_login() -> Result<Environment, Problem> {
    let mut shell = Command::new(std::env::var_os("SHELL").unwrap_or("/bin/sh".into()));
    std::os::unix::process::CommandExt::arg0(&mut shell, "-sh");
    shell.env_clear().envs(Environment::current(|name| OF_THE_USER.contains(&name)).iter());
    // A profile may print, so a NUL marks where the variables begin.
    shell.args(["-c", "/usr/bin/printf '\\0'; /usr/bin/env -0"]).stdin(Stdio::null());
    let printed = shell.output().map_err(|error| {
        Problem::usage(
            format!("--export needs a login shell, which fails: {error}"),
            "use --export=ALL",
        )
    })?;
    let variables = printed.stdout.split(|&byte| byte == 0).skip(1).filter_map(Environment::split);
    Ok(variables
        .filter(|(name, _)| !(belongs_to_node(&name.lossy()) || belongs_to_attempt(&name.lossy())))
        .collect())
}
