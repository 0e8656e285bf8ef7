//! A step that Slurm runs in the pilot, and that must not take itself for the pilot's.
//!
//! Slurm sets the pilot's id in a step's processes, whatever `srun` was given. So each process is
//! started through `env`, which puts the task's values back.

use super::OwnJob;
use super::srun::Srun;
use crate::slurm::pattern::fill;
use crate::slurm::steps;
use crate::slurm::variables::{JOB_ID, JOB_NAME};
use scavenge_common::environment::Environment;
use scavenge_common::process::on_own_path;
use scavenge_common::text::Text;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// The variables that a step's processes get as `srun` has them. The last shows a keeper which
/// processes are its command's, even under `--export=NONE`.
const KEPT: [&str; 7] = [
    JOB_ID[0],
    JOB_ID[1],
    JOB_NAME,
    "SLURM_JOB_SLUID",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_END_TIME",
    "SCAVENGE_SCRATCH",
];

#[derive(Debug, PartialEq)]
pub struct RealStep {
    /// The parts of a heterogeneous step, or else the one.
    parts: Vec<Srun>,
    /// The words that go before each program. There are none for a step in another job.
    wrapper: Vec<Text>,
}

impl RealStep {
    pub(super) fn new(
        mut parts: Vec<Srun>,
        job: &OwnJob,
        number: u32,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let is_elsewhere = |it: &Srun| it.value("jobid").is_some_and(|id| !job.is_own(&id));
        if parts.iter().any(is_elsewhere) || Some(job.id) == job.pilot {
            return Self { parts, wrapper: Vec::new() };
        }
        let name = parts.first().and_then(|it| it.value("job-name"));
        let kept = KEPT.iter().filter_map(|it| Some(((*it).into(), variable(it)?.into())));
        let mut variables = Environment::from_iter(kept);
        steps::mark(&mut variables, number);
        name.iter().for_each(|name| variables.set(JOB_NAME, &**name));
        let fields = job.fields(name, &variable);
        for (name, value) in parts.iter_mut().flat_map(|it| &mut it.options) {
            let Some(value) = value else { continue };
            match &**name {
                "jobid" => *value = job.with_pilots_id(&[value.os().into()]).remove(0).into(),
                "input" | "output" | "error" if !value.bytes().contains(&b'\\') => {
                    *value = fill(value.bytes(), |letter| fields.get(letter, Some(number)));
                }
                _ => {}
            }
        }
        let assignment =
            |(name, it): (&Text, &Text)| [name.bytes(), b"=", it.bytes()].concat().into();
        let wrapper = ["/usr/bin/env".into()].into_iter().chain(variables.iter().map(assignment));
        Self { parts, wrapper: wrapper.collect() }
    }

    /// The arguments for `srun`. `--multi-prog` names a file of programs, of which `keep` is given
    /// a changed copy, and returns where it has put that.
    pub fn arguments(
        self,
        keep: impl Fn(&[u8]) -> io::Result<PathBuf>,
    ) -> io::Result<Vec<OsString>> {
        let mut words = Vec::new();
        for srun in &self.parts {
            words.extend((!words.is_empty()).then(|| ":".into()));
            let (program, rest) = (Path::new(&srun.argv[0]), srun.argv[1..].iter().cloned());
            let word = |(name, value): &(String, Option<Text>)| match value {
                Some(value) => Text::from([b"--", name.as_bytes(), b"=", value.bytes()].concat()),
                None => format!("--{name}").into(),
            };
            words.extend(srun.options.iter().map(word));
            if self.wrapper.is_empty() {
                words.push(program.into());
            } else if srun.has("multi-prog") {
                words.push(keep(&self.in_each_line(&std::fs::read(program)?))?.into());
            } else {
                // The step would otherwise be named `env`.
                let name = program.file_name().filter(|_| !srun.has("job-name"));
                words
                    .extend(name.map(|it| [b"--job-name=", it.as_encoded_bytes()].concat().into()));
                words.extend(self.wrapped(program, srun.value("chdir")));
            }
            words.extend(rest.map(Text::from));
        }
        Ok(words.iter().map(|word| word.os().into()).collect())
    }

    fn wrapped(&self, program: &Path, folder: Option<String>) -> Vec<Text> {
        let mut words = self.wrapper.clone();
        // `env` would take such a program for a variable.
        if program.as_os_str().as_encoded_bytes().contains(&b'=') {
            words.extend(["nice", "-n0"].map(Text::from));
        }
        words.push(located(program, Path::new(folder.as_deref().unwrap_or("."))).into());
        words
    }

    /// Puts the wrapper into each line of a `--multi-prog` file, between its ranks and its program.
    fn in_each_line(&self, file: &[u8]) -> Vec<u8> {
        let wrapper = self.wrapper.iter().flat_map(|word| [b" '", word.bytes(), b"'"].concat());
        let (wrapper, mut copy, mut goes_on) = (Vec::from_iter(wrapper), Vec::new(), false);
        for line in file.split(|byte| *byte == b'\n') {
            let words = line.trim_ascii_start();
            match words.iter().position(u8::is_ascii_whitespace) {
                Some(end) if !goes_on && !words.starts_with(b"#") => {
                    copy.extend([&words[..end], &wrapper, &words[end..]].concat())
                }
                _ => copy.extend(line),
            }
            copy.push(b'\n');
            goes_on = line.ends_with(b"\\");
        }
        copy
    }
}

/// The program as a shell would have to name it. Unlike a shell, srun also looks in the step's
/// working `folder`.
pub fn located(program: &Path, folder: &Path) -> PathBuf {
    let is_only_there = program.components().count() == 1
        && on_own_path(program).is_none()
        && on_own_path(&folder.join(program)).is_some();
    if is_only_there { Path::new(".").join(program) } else { program.into() }
}
