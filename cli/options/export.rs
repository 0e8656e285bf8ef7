//! sbatch's `--export`: which variables a job gets.

use crate::parent::Parent;
use scavenge_common::environment::{Environment, belongs_to_attempt};
use scavenge_common::problem::Problem;
use scavenge_common::text::Text;
use scavenge_deploy::variables::{belongs_to_node, of_submitter};
use scavenge_worker::job_script::shims::own_job;
use std::process::{Command, Stdio};

/// The variables with which a login shell starts.
const OF_THE_USER: [&str; 4] = ["HOME", "USER", "LOGNAME", "SHELL"];

pub struct ExportList {
    /// The variables of a fresh login, if the job starts from those.
    pub login: Environment,
    /// The submitter's variables, if the list says `ALL`.
    pub submitters: Environment,
    /// The variables that the list names.
    pub listed: Environment,
}

impl ExportList {
    /// With no `list`, it is `ALL`. `wants_login` is sbatch's `--get-user-env`.
    pub fn of(list: Option<&Text>, wants_login: bool) -> Result<Self, Problem> {
        // A job script is in no gang, so such variables as MASTER_ADDR are its own.
        let is_a_job_script = own_job().is_some_and(|job| job.script.is_some());
        let own = of_submitter(Parent::current().is_some() && !is_a_job_script);
        let entries = entries(list.map_or(b"ALL", Text::bytes));
        let says = |word: &str| entries.iter().any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        let wants_login = wants_login || !(says("ALL") || says("NIL"));
        let as_here = |name: Text| Some((name.clone(), own.get(&name.lossy())?.clone()));
        let variable = |it: &Vec<u8>| Environment::split(it).or_else(|| as_here(it[..].into()));
        Ok(Self {
            login: if wants_login { of_a_login()? } else { Environment::default() },
            listed: entries.iter().filter_map(variable).collect(),
            submitters: if says("ALL") { own } else { Environment::default() },
        })
    }

    pub fn into_environment(mut self) -> Environment {
        self.login.extend(&self.submitters);
        self.login.extend(&self.listed);
        self.login
    }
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
