//! Finding a job's script, as `sbatch` does.

use scavenge_common::problem::Problem;
use scavenge_common::process::on_own_path;
use scavenge_common::text::Text;
use scavenge_deploy::slurm::sbatch::{self, Line};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

/// The largest script, in bytes, as in Slurm's own `max_script_size`.
const LONGEST: u64 = 4 << 20;

pub struct ScriptSource {
    pub text: Text,
    /// The script's path, or `None` for `--wrap` and for standard input.
    pub path: Option<PathBuf>,
    /// The job's name, unless `--job-name` gives another.
    pub name: Text,
}

impl ScriptSource {
    pub fn of(typed: &Line) -> Result<Self, Problem> {
        match (typed.value("wrap"), typed.rest.first()) {
            (Some(_), Some(_)) => Err(Problem::usage(
                "there is a script as well as --wrap",
                "put the whole command in quotes after --wrap",
            )),
            (Some(line), None) => {
                let text = [b"#!/bin/sh\n", line.bytes(), b"\n"].concat().into();
                Ok(Self { text, path: None, name: "wrap".into() })
            }
            (None, None) if io::stdin().is_terminal() => Err(Problem::usage(
                "no script is given",
                "name one, as in `scavenge sbatch job.sh`",
            )),
            (None, None) => {
                let text = read(Ok(io::stdin()), &"from standard input".into())?;
                Ok(Self { text, path: None, name: "sbatch".into() })
            }
            (None, Some(word)) => {
                let on_path = || on_own_path(word.path());
                let path = Some(word.path().to_owned()).filter(|it| it.exists()).or_else(on_path);
                let path = path.unwrap_or(word.path().into());
                let name = path.file_name().unwrap_or_default().as_encoded_bytes().into();
                Ok(Self {
                    text: read(File::open(&path), word)?,
                    path: std::path::absolute(path).ok(),
                    name,
                })
            }
        }
    }

    pub fn stem(&self) -> String {
        self.name.path().file_stem().unwrap_or_default().to_string_lossy().into()
    }

    /// The script's text, if it was read from standard input.
    pub fn input(&self, typed: &Line) -> Option<&Text> {
        Some(&self.text).filter(|_| self.path.is_none() && !typed.has("wrap"))
    }

    /// Merges the options of the `#SBATCH` lines, the environment and the command line.
    pub fn options(&self, typed: &Line) -> Result<Line, Problem> {
        let variables = Line::of_variables(|name| std::env::var_os(name));
        let own = Line::default().beneath(self.directives(typed)?);
        Ok(own.beneath(variables).beneath(typed.clone()))
    }

    fn directives(&self, typed: &Line) -> Result<Line, Problem> {
        let text = self.text.bytes();
        let read =
            sbatch::check(text, typed.has("ignore-pbs")).and_then(|()| sbatch::directives(text));
        let name = if self.path.is_some() { self.name.clone() } else { "the script".into() };
        read.map_err(|problem| Problem { cause: format!("{name}: {}", problem.cause), ..problem })
    }
}

fn read(file: io::Result<impl Read>, name: &Text) -> Result<Text, Problem> {
    let mut text = Vec::new();
    match file.and_then(|file| file.take(LONGEST + 1).read_to_end(&mut text)) {
        Ok(length) if length as u64 <= LONGEST => Ok(text.into()),
        Ok(_) => Err(Problem::usage(
            format!("the script {name} is larger than the limit of 4 MiB"),
            "keep its data in other files",
        )),
        Err(error) => Err(Problem::usage(
            format!("cannot read the script {name}: {error}"),
            "check its spelling; an option that only your site has needs = before its value",
        )),
    }
}
