use crate::client::{Client, Detail};
use crate::locate::Location;
use crate::render::say;
use crate::{render, selection};
use anyhow::Context;
use clap::Args;
use scavenge_common::files::if_present;
use scavenge_common::fresh;
use scavenge_common::ids::AttemptId;
use scavenge_common::pool::Stream;
use scavenge_common::protocol::view::{AttemptView, TaskState, TaskView};
use scavenge_common::text::harmless;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Args)]
pub struct Logs {
    /// As in reconstruct/7, or its input
    task: OsString,
    /// Keep printing until the task has ended
    #[arg(short, long)]
    follow: bool,
    /// Only this attempt [default: all, in order]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Only this member of a gang [default: all]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Only its standard output; of a done task, only that of the attempts that it built on
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Only its standard error
    #[arg(long)]
    stderr: bool,
}

impl Logs {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        let selection = selection::tasks(&mut client, std::slice::from_ref(&self.task)).await?;
        let streams = [(Stream::Out, "stdout", self.stderr), (Stream::Err, "stderr", self.stdout)];
        let (mut printed, mut first) = (BTreeMap::<PathBuf, u64>::new(), 1);
        let detail = if self.follow || self.stdout { Detail::History } else { Detail::Brief };
        loop {
            // The state is fetched before the logs are read, so that a task which has ended cannot
            // print after our last read.
            let task = selection::one_task(&mut client, &selection, detail).await?;
            client.drop_replica();
            fresh::ways_to([&*client.pool.logs(&task.batch)]);
            let attempts = (first..=task.last_attempt).filter(|it| {
                self.attempt.map_or(!self.stdout || was_built_on(&task, *it), |only| only == *it)
            });
            let ranks =
                || (0..task.members.max(1)).filter(|it| self.rank.is_none_or(|only| only == *it));
            for (attempt, rank) in attempts.flat_map(|it| ranks().map(move |rank| (it, rank))) {
                for &(stream, word, _) in streams.iter().filter(|(_, _, is_left_out)| !is_left_out)
                {
                    let id = AttemptId { rank, ..task.id.attempt(attempt) };
                    let path = client.pool.log(&task.batch, id, stream);
                    // A job script's logs are links to its own files, which its attempts share.
                    let own_file = std::fs::read_link(&path).ok();
                    let path = own_file.clone().unwrap_or(path);
                    let offset = printed.get(&path).copied().unwrap_or(0);
                    let news = read_from(&path, offset)
                        .with_context(|| format!("cannot read {}", path.display()))?;
                    if news.is_empty() {
                        continue;
                    }
                    if let (0, Some(file)) = (offset, &own_file) {
                        say(format!("--- {} ---", render::shown_path(file)));
                    } else if offset == 0 {
                        let member = (task.members > 1).then(|| format!(", rank {rank}"));
                        say(format!(
                            "--- attempt {attempt}{}, {word} ---",
                            member.unwrap_or_default()
                        ));
                    }
                    show(&news)?;
                    printed.insert(path, offset + news.len() as u64);
                }
            }
            if !(self.follow && matches!(task.state, TaskState::Waiting | TaskState::Running)) {
                if printed.is_empty() {
                    say(format!(
                        "{} has printed nothing ({})",
                        render::task_id(&task),
                        task.state.word()
                    ));
                }
                return Ok(());
            }
            // In a race, an earlier attempt runs on beside the latest.
            let running = task.history.iter().flatten().filter(|it| it.verdict.is_none());
            first = running.map(|it| it.number).fold(task.last_attempt.max(1), u32::min);
            tokio::time::sleep(Duration::from_millis(if client.is_connected() {
                250
            } else {
                2000
            }))
            .await;
        }
    }
}

/// Whether what the attempt printed may be a part of the task's result.
fn was_built_on(task: &TaskView, attempt: u32) -> bool {
    let left_nothing =
        |it: &AttemptView| (it.number, it.rank, it.left_nothing) == (attempt, 0, true);
    task.built_on.as_ref().is_none_or(|all| {
        attempt == *all.end()
            || (all.contains(&attempt) && !task.history.iter().flatten().any(left_nothing))
    })
}

/// Reads a log from `offset`. It opens the file each time, as NFS shows another host's
/// writes only then.
fn read_from(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut news = Vec::new();
    if let Some(mut file) = if_present(File::open(path))?.filter(|_| path.is_file()) {
        file.seek(SeekFrom::Start(offset))?;
        file.read_to_end(&mut news)?;
    }
    Ok(news)
}

/// Prints part of a log. A pipe gets the exact bytes, and a terminal gets no control characters but
/// line breaks and tabs.
fn show(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if !out.is_terminal() {
        return out.write_all(bytes).and_then(|()| out.flush());
    }
    let breaks = ['\n', '\r', '\t'];
    for piece in String::from_utf8_lossy(bytes).split_inclusive(breaks) {
        let text = piece.trim_end_matches(breaks);
        write!(out, "{}{}", harmless(text), &piece[text.len()..])?;
    }
    out.flush()
}
