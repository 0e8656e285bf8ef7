//! Rows that must all be seen before the first is used, kept out of memory meanwhile.

use anyhow::Context;
use scavenge_common::problem::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

/// Rows in a temporary file, which has no name and goes when the process ends.
pub struct Spool(BufWriter<File>);

impl Spool {
    pub fn new() -> Result<Self, Problem> {
        Ok(Self(BufWriter::new(tempfile::tempfile().map_err(no_room)?)))
    }

    pub fn push(&mut self, row: &impl Serialize) -> anyhow::Result<()> {
        let line = serde_json::to_string(row)? + "\n";
        Ok(self.0.write_all(line.as_bytes()).map_err(no_room)?)
    }

    pub fn read<T: DeserializeOwned>(
        self,
    ) -> Result<impl Iterator<Item = anyhow::Result<T>>, Problem> {
        let mut file = self.0.into_inner().map_err(|error| no_room(error.into_error()))?;
        file.rewind().map_err(no_room)?;
        let parse = |line: io::Result<String>| {
            serde_json::from_str(&line?).context("cannot read a temporary file back")
        };
        Ok(BufReader::new(file).lines().map(parse))
    }
}

fn no_room(error: io::Error) -> Problem {
    let folder = std::env::temp_dir();
    let cause = format!("cannot write a temporary file in {}: {error}", folder.display());
    Problem::pool(cause, "set TMPDIR to a folder that has room")
}
