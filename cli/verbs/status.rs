use crate::client::Client;
use crate::disk::Disk;
use crate::locate::Location;
use crate::render::screen::Screen;
use crate::render::{self, print, shown_path};
use clap::Args;
use scavenge_common::pool::{Contact, Crash};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::view;
use scavenge_common::text::{Text, counted, harmless};
use scavenge_common::time::{Timestamp, seconds};
use scavenge_coordinator::unreplaced_crash;
use std::io::{self, Write};
use std::time::Duration;

/// How long `status` mentions that a coordinator died: long enough to span a weekend.
const DEATHS_ARE_TOLD: Duration = seconds(3 * 86400);

#[derive(Args)]
pub struct Status {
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
            let (status, contact) = look(&mut client).await?;
            let disk = Disk::of(&client.pool, status.result_bytes);
            if self.json {
                let mut document = serde_json::to_value(&status)?;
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
            let lines = screen.show(&heading, &status, &disk);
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

/// Draws over the last frame in one write, so that nothing flickers and nothing needs restoring.
fn redraw(lines: &[String]) -> io::Result<()> {
    let frame: String = lines.iter().map(|line| format!("\x1b[2K{line}\n")).collect();
    io::stdout().write_all(format!("\x1b[H{frame}\x1b[J").as_bytes())?;
    io::stdout().flush()
}
