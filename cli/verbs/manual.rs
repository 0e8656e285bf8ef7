//! Shell completions and man pages, made from the command line itself.

use super::help;
use crate::render::{say, shown_path};
use clap::Args;
use scavenge_common::problem::Problem;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(Args)]
pub struct Man {
    /// The folder for a page for each command [default: print the main page]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

impl Completions {
    pub fn run(self) -> io::Result<()> {
        // The script is buffered, as the generator would panic if it wrote to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut help::command(), "scavenge", &mut script);
        io::stdout().write_all(&script)
    }
}

impl Man {
    pub fn run(self) -> anyhow::Result<()> {
        let Some(folder) = self.to else {
            return Ok(clap_mangen::Man::new(help::command()).render(&mut io::stdout())?);
        };
        let written = std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(help::command(), &folder));
        let shown = shown_path(&folder);
        written.map_err(|error| {
            Problem::usage(format!("cannot write to {shown}: {error}"), "name another folder")
        })?;
        say(format!("wrote the man pages to {shown}"));
        Ok(())
    }
}
