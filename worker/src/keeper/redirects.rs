//! Standard streams that lead to files, as a shell's `<` and `>` make them.

use nix::libc::O_APPEND;
use scavenge_common::files;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;

#[derive(Serialize, Deserialize)]
pub(crate) struct Redirects {
    /// The files for standard input, output and error.
    pub files: [Text; 3],
    pub appends: bool,
}

impl Redirects {
    pub fn open(&self) -> Result<[File; 3], String> {
        let about = |path: &Text, error: io::Error| format!("{path}: {error}");
        let [input, output, error] = &self.files;
        let opened = self.create(output).map_err(|it| about(output, it))?;
        let second = if error == output { opened.try_clone() } else { self.create(error) };
        let second = second.map_err(|it| about(error, it))?;
        Ok([File::open(input.path()).map_err(|it| about(input, it))?, opened, second])
    }

    /// Opens an output file. As Slurm does, it appends even to a file that it has emptied, which
    /// other jobs may share.
    fn create(&self, file: &Text) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(!self.appends).custom_flags(O_APPEND);
        files::in_its_folder(file.path(), || options.open(file.path()))
    }
}
