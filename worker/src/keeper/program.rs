//! A command as it travels to a keeper, and its start there.

use super::Command;
use super::spawn::spawn;
use nix::NixPath;
use nix::errno::Errno;
use nix::unistd::Pid;
use scavenge_common::process::find_program;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::ffi::CStr;
use std::io::{self, PipeWriter};

#[derive(Serialize, Deserialize)]
pub(crate) struct Program {
    /// As `execve` takes them, each closed with a NUL. So are the variables.
    argv: Text,
    variables: Text,
    path: Option<Text>,
    folder: Text,
    pub logs: [Text; 2],
    pub saves: bool,
}

impl From<Command> for Program {
    fn from(Command { argv, environment, folder, logs, saves }: Command) -> Self {
        let mut variables = Vec::with_capacity(4096);
        for (name, value) in environment.iter() {
            for part in [name.bytes(), b"=", value.bytes(), b"\0"] {
                variables.extend_from_slice(part);
            }
        }
        let argv: Vec<&[u8]> = argv.iter().flat_map(|word| [word.bytes(), b"\0"]).collect();
        let path = environment.get("PATH").cloned();
        Self { argv: argv.concat().into(), variables: variables.into(), path, folder, logs, saves }
    }
}

impl Program {
    /// Starts it, writing to these pipes.
    pub fn spawn(&self, out: &PipeWriter, err: &PipeWriter) -> Result<Pid, String> {
        let argv = strings(&self.argv);
        let name = Text::from(argv.first().ok_or("the command is empty")?.to_bytes());
        // The command inherits this. A keeper's own paths are absolute.
        std::env::set_current_dir(self.folder.path()).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => format!("{}: {error}", self.folder),
            _ => format!("the working folder {} is not on this node", self.folder),
        })?;
        let file = find_program(name.path(), self.path.as_ref().map(Text::os), self.folder.path());
        let file = file.ok_or_else(|| format!("{name}: no such program"))?;
        let spawned =
            file.with_nix_path(|file| spawn(file, &argv, &strings(&self.variables), [out, err]));
        spawned.flatten().map_err(|error| match error {
            Errno::ENOEXEC => format!("{name}: not a program; a script needs a #! line"),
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
