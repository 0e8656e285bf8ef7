use crate::client::{Client, Detail, answer_of};
use crate::disk::Disk;
use crate::locate::Location;
use crate::render::screen::Screen;
use crate::render::{self, print, shown_path};
use crate::secrets::Secrets;
use clap::Args;
use scavenge_common::pool::{Contact, Crash};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{Query, Selection};
use scavenge_common::protocol::view;
use scavenge_common::text::{Text, counted, harmless};
use scavenge_common::time::{Timestamp, seconds};
use scavenge_coordinator::unreplaced_crash;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

/// How long `status` mentions that a coordinator died: long enough to span a weekend.
const DEATHS_ARE_TOLD: Duration = seconds(3 * 86400);

#[derive(Args)]
pub struct Status {
    /// Show only this batch, with its GPU-hours and its command line
    batch: Option<String>,
    /// Keep it up to date until Ctrl-C
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    /// Leave nothing out to fit the terminal
    #[arg(long)]
    all: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        loop {
            let (mut status, contact) = look(&mut client).await?;
            let command = match &self.batch {
                Some(word) => narrow(&mut client, &mut status, word).await?,
                None => None,
            };
            let disk = Disk::of(&client.pool, status.result_bytes);
            if self.json {
                let mut document = serde_json::to_value(&status)?;
                if self.batch.is_some() {
                    document["command"] = command.into();
                }
                document["disk"] = serde_json::to_value(disk)?;
                document["pool"] = serde_json::to_value(Text::from(client.pool.root()))?;
                document["coordinator"] = contact
                    .map(|it| serde_json::json!({ "host": it.host, "pid": it.pid, "addresses": it.addresses }))
                    .into();
                return render::json(&document);
            }
            let coordinator = match &contact {
                _ if status.stopped => "stopped".to_owned(),
                Some(it) => format!(
                    "coordinator on {}, {}",
                    harmless(&it.host),
                    counted(status.workers, "worker")
                ),
                None => "no coordinator".to_owned(),
            };
            let heading = format!("pool {}: {coordinator}", shown_path(client.pool.root()));
            let size = console::Term::stdout()
                .size_checked()
                .map(|(rows, columns)| (rows.into(), columns.into()));
            // The terminal's last line is left for the cursor.
            let height = size.map(|(rows, _): (usize, usize)| rows.saturating_sub(1).max(1));
            let screen = Screen {
                width: size.map(|(_, columns)| columns),
                height: if self.all { None } else { height },
            };
            let mut lines = screen.show(&heading, &status, &disk);
            // It is not wrapped, so that it can be copied.
            lines.extend(command.iter().flat_map(|it| {
                [String::new(), "it was submitted with:".into(), format!("  {}", harmless(it))]
            }));
            match height {
                _ if !self.watch => return Ok(print(lines.join("\n"))?),
                Some(height) => redraw(&lines[..height.min(lines.len())])?,
                None => print(lines.join("\n") + "\n")?,
            }
            // Refresh less often without a coordinator, as each look then copies the store.
            tokio::time::sleep(seconds(if contact.is_some() { 1 } else { 5 })).await;
            client.drop_replica();
        }
    }
}

async fn look(client: &mut Client) -> anyhow::Result<(view::Status, Option<Contact>)> {
    let mut status = client.status().await?;
    let contact = if client.is_connected() { client.pool.contact() } else { None };
    if contact.is_none() && !status.stopped && status.tasks.unfinished() > 0 {
        status.notices = vec![match client.pool.is_full() {
            true => Problem::pool(
                "the pool's disk or quota is full, so no task starts",
                "free some space, as with `scavenge clean` or `scavenge remove BATCH`, and then `scavenge resume`",
            )
            .about(ProblemKind::DiskFull),
            false => Problem::pool(
                "no coordinator answers, so no task starts; these are its last records",
                "`scavenge resume` starts one",
            )
            .about(ProblemKind::NoCoordinator),
        }];
    }
    let unreplaced = if contact.is_none() { unreplaced_crash(&client.pool) } else { None };
    let recent = |crash: &Crash| Timestamp::now().since(crash.last_alive) < DEATHS_ARE_TOLD;
    if let Some(crash) = unreplaced.or_else(|| client.pool.last_crash()).filter(recent) {
        let hint = "nothing that it had confirmed is lost; login nodes often end long processes";
        status
            .notices
            .push(Problem::pool(crash.to_string(), hint).about(ProblemKind::CoordinatorDied));
    }
    Ok((status, contact))
}

/// Leaves in `status` only what concerns the batches that `word` means. Returns the last one's command line.
async fn narrow(
    client: &mut Client,
    status: &mut view::Status,
    word: &str,
) -> anyhow::Result<Option<String>> {
    let name = word.strip_suffix('/').unwrap_or(word);
    let (tasks, mut hours, mut names) =
        (Selection::Named(name.into()), view::GpuHours::default(), BTreeSet::new());
    let progress = client.progress(&tasks).await?;
    let add = |page: Vec<view::TaskView>| {
        page.iter().for_each(|task| crate::spent::add(&mut hours, task));
        names.extend(page.into_iter().map(|task| task.batch));
        Ok(true)
    };
    client.tasks(&tasks, None, Detail::History, add).await?;
    status.batches.retain(|it| names.contains(&it.name));
    status.failures = answer_of!(Failures, client.query(Query::Failures(tasks)).await?);
    let fleets = Vec::from_iter(status.batches.iter().map(|it| it.fleet.clone()));
    status.fleets.retain(|it| fleets.contains(&None) || fleets.contains(&Some(it.name.clone())));
    if client.is_connected() {
        let stalls = progress.stalls.iter().map(view::Stall::problem);
        status.notices = progress.notices.into_iter().chain(progress.mixed).chain(stalls).collect();
    }
    (status.tasks, status.finishing, status.gpu_hours) =
        (progress.tasks, progress.finishing, hours);
    let Some(last) = status.batches.last() else { return Ok(None) };
    let secrets = Secrets::of(client).await?;
    crate::typed::of(client, &last.name, &secrets, false).await
}

/// Draws over the last frame in one write, so that nothing flickers and nothing needs restoring.
fn redraw(lines: &[String]) -> io::Result<()> {
    let frame: String = lines.iter().map(|line| format!("\x1b[2K{line}\n")).collect();
    io::stdout().write_all(format!("\x1b[H{frame}\x1b[J").as_bytes())?;
    io::stdout().flush()
}
