//! The files of a job script: its own copy, and those that it reads and writes in place of pipes.

use super::logs::in_its_folder;
use nix::libc::O_APPEND;
use scavenge_common::files;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};

#[derive(Serialize, Deserialize)]
pub(crate) struct JobFiles {
    pub text: Text,
    pub copy: Text,
    /// Its standard input, output and error.
    pub streams: [Text; 3],
    pub appends: bool,
}

impl JobFiles {
    /// The pool's `logs` become links to the last two.
    pub fn open(&self, logs: &[Text; 2]) -> Result<[File; 3], String> {
        let about = |path: &Text, error: io::Error| format!("{path}: {error}");
        let copy = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o700)
            .open(self.copy.path());
        copy.and_then(|mut it| it.write_all(self.text.bytes()))
            .map_err(|it| about(&self.copy, it))?;

        let [input, output, error] = &self.streams;
        let opened = self.create(output).map_err(|it| about(output, it))?;
        let second = if error == output { opened.try_clone() } else { self.create(error) };
        let second = second.map_err(|it| about(error, it))?;
        for (log, file) in logs.iter().zip([output, error]) {
            let _ = in_its_folder(log, || symlink(file.path(), log.path()));
        }
        Ok([File::open(input.path()).map_err(|it| about(input, it))?, opened, second])
    }

    /// As Slurm does, it appends even to a file that it has emptied, which other jobs may share.
    fn create(&self, file: &Text) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(!self.appends).custom_flags(O_APPEND);
        in_its_folder(file, || options.open(file.path()))
    }

    pub fn last_words(&self) -> String {
        let [_, out, err] = self.streams.each_ref().map(|it| it.path());
        let mut tails = [err, out].into_iter().filter(|it| it.is_file()).map(files::tail);
        tails.find(|it| !it.trim().is_empty()).unwrap_or_default()
    }
}
