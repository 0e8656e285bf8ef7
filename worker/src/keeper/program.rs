//! A command as it travels to a keeper, and its start there.

use super::spawn::spawn;
use super::{Command, Redirects};
use nix::NixPath;
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use scavenge_common::process::find_program;
use scavenge_common::process_settings::Ulimit;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;

#[derive(Serialize, Deserialize)]
pub(crate) struct Program {
    /// The arguments as `execve` takes them, each closed with a NUL. `variables` has the same form.
    argv: Text,
    variables: Text,
    path: Option<Text>,
    folder: Text,
    pub logs: [Text; 2],
    umask: Option<u32>,
    ulimits: Vec<(Ulimit, u64, u64)>,
    ignored_signals: Vec<i32>,
    pub warning_file: Option<Text>,
    pub step_mark: Option<super::descendants::StepMark>,
    redirects: Option<Box<Redirects>>,
    pub outputs: Option<super::Outputs>,
    pub plan: Option<Box<crate::recorder::Plan>>,
    pub mps: Option<super::MpsControl>,
    pub depth: usize,
}

impl From<Command> for Program {
    fn from(command: Command) -> Self {
        let Command {
            argv,
            environment,
            folder,
            logs,
            umask,
            ulimits,
            ignored_signals,
            warning_file,
            step_mark,
            outputs,
            mps,
            depth,
            ..
        } = command;
        let (redirects, plan) = (command.redirects.map(Box::new), command.plan.map(Box::new));
        let mut variables = Vec::with_capacity(4096);
        for (name, value) in environment.iter() {
            for part in [name.bytes(), b"=", value.bytes(), b"\0"] {
                variables.extend_from_slice(part);
            }
        }
        let argv: Vec<&[u8]> = argv.iter().flat_map(|word| [word.bytes(), b"\0"]).collect();
        let path = environment.get("PATH").cloned();
        let (argv, variables) = (argv.concat().into(), variables.into());
        Self {
            argv,
            variables,
            path,
            folder,
            logs,
            umask,
            ulimits,
            ignored_signals,
            warning_file,
            step_mark,
            redirects,
            outputs,
            plan,
            mps,
            depth,
        }
    }
}

impl Program {
    /// Starts the program, writing to these pipes unless it has files of its own.
    pub fn spawn(&self, out: &impl AsFd, err: &impl AsFd) -> Result<Pid, String> {
        let argv = strings(&self.argv);
        let name = Text::from(argv.first().ok_or("the command is empty")?.to_bytes());
        // The command inherits the umask, and its logs are made under it too.
        if let Some(bits) = self.umask {
            umask(Mode::from_bits_truncate(bits));
        }
        // The command inherits the working folder. A keeper's own paths are absolute.
        std::env::set_current_dir(self.folder.path()).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => format!("{}: {error}", self.folder),
            _ => format!("the working folder {} is not on this node", self.folder),
        })?;
        let file = match name.bytes().contains(&b'/') {
            true => Some(self.folder.path().join(name.path())),
            false => {
                find_program(name.path(), self.path.as_ref().map(Text::os), self.folder.path())
            }
        };
        let missing = || format!("{name}: no such program");
        let file = file.ok_or_else(missing)?;
        let variables = strings(&self.variables);
        let files = self.redirects.as_ref().map(|it| it.open()).transpose()?;
        let streams = match &files {
            Some([input, out, err]) => (Some(input.as_fd()), out.as_fd(), err.as_fd()),
            None => (None, out.as_fd(), err.as_fd()),
        };
        let spawned = file.with_nix_path(|file| {
            spawn(file, &argv, &variables, &self.ulimits, &self.ignored_signals, streams)
        });
        spawned.flatten().map_err(|error| match error {
            Errno::ENOEXEC => format!("{name}: not a program; a script needs a #! line"),
            Errno::ENOENT | Errno::ENOTDIR if !file.exists() => missing(),
            Errno::ENOENT => format!("{name}: the interpreter on its #! line is missing"),
            _ => format!("{name}: {}", io::Error::from(error)),
        })
    }
}

fn strings(packed: &Text) -> Vec<&CStr> {
    let mut rest = packed.bytes();
    let next = || {
        let string = CStr::from_bytes_until_nul(rest).ok()?;
        rest = &rest[string.count_bytes() + 1..];
        Some(string)
    };
    std::iter::from_fn(next).collect()
}
