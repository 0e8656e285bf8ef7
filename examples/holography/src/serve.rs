//! `holography serve`: Scavenge's warm protocol.

use crate::checkpoint::Checkpoint;
use crate::reconstruct::{Reconstructor, Settings};
use anyhow::Context;
use serde_json::json;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

#[derive(serde::Deserialize)]
struct Request {
    input: PathBuf,
    output: PathBuf,
    checkpoint: Option<PathBuf>,
}

pub fn serve(settings: Settings) -> anyhow::Result<()> {
    let path = |name| std::env::var_os(name).context("this is for `scavenge run --warm`");
    let requests = BufReader::new(File::open(path("SCAVENGE_REQUESTS")?)?);
    let mut replies = File::options().write(true).open(path("SCAVENGE_REPLIES")?)?;
    let mut reconstructor = Reconstructor::new(settings);
    let mut answer = |line: &str| {
        let Request { input, output, checkpoint } = serde_json::from_str(line)?;
        let checkpoint = checkpoint.as_deref().map(Checkpoint::new).transpose()?;
        reconstructor.run(&input, &output, checkpoint)
    };
    for line in requests.lines() {
        let reply = match answer(&line?) {
            Ok(is_finished) => json!({ "ok": true, "continue": !is_finished }),
            Err(error) => json!({ "ok": false, "error": format!("{error:#}") }),
        };
        replies.write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}
