use crate::render::{say, shown_path};
use clap::Args;
use scavenge_common::environment::Environment;
use scavenge_common::problem::Problem;
use scavenge_common::process::own_program;
use scavenge_worker::saver;
use std::path::PathBuf;
use std::process::Command;

#[derive(Args)]
pub struct GetCriu {
    /// A folder on your PATH that compute nodes see too [default: the one that has scavenge]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl GetCriu {
    pub fn run(self) -> anyhow::Result<()> {
        let folder = std::path::absolute(self.folder.unwrap_or(own_program()?.with_file_name("")))?;
        if let Err(error) =
            std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder))
        {
            let cause = format!("cannot write to {}: {error}", shown_path(&folder));
            anyhow::bail!(Problem::usage(
                cause,
                "name a folder on your PATH, as in `scavenge get-criu ~/.local/bin`"
            ));
        }
        say("fetching CRIU from Debian 13's packages");
        if !Command::new("bash")
            .args(["-c", saver::GET_CRIU, "get-criu"])
            .arg(&folder)
            .status()?
            .success()
        {
            let hint = "run this on a machine that reaches the internet, and copy `criu` and `criu.libs` here; or set DEBIAN_MIRROR";
            anyhow::bail!(Problem::pool("CRIU was not fetched", hint));
        }
        say(format!("CRIU is now {}", shown_path(&folder.join("criu"))));
        if saver::find_criu(&Environment::current(|_| true)).is_err() {
            say(format!("hint: add {} to your PATH", folder.display()));
        }
        Ok(())
    }
}
