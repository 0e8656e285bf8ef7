use crate::client::Client;
use crate::locate::Location;
use crate::render::{self, print, shown_path};
use clap::Args;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::{BatchView, TaskState};
use scavenge_common::text::{Text, counted, harmless};

#[derive(Args)]
pub struct Status {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?)?;
        let mut status = client.status().await?;
        let contact = client.pool.contact().filter(|_| client.is_connected());
        if contact.is_none() && !status.stopped && status.tasks.unfinished() > 0 {
            status.notices = vec![match client.pool.is_full() {
                true => Problem::pool(
                    "the pool's disk or quota is full, so no task starts",
                    "free some space",
                ),
                false => Problem::pool(
                    "no coordinator answers, so no task starts; these are its last records",
                    "`scavenge resume` starts one",
                ),
            }];
        }
        if self.json {
            let mut document = serde_json::to_value(&status)?;
            document["pool"] = serde_json::to_value(Text::from(client.pool.root()))?;
            document["coordinator"] = contact
                .map(|it| serde_json::json!({ "host": it.host, "pid": it.pid, "addresses": it.addresses }))
                .into();
            return render::json(&document);
        }
        let coordinator = match contact {
            _ if status.stopped => "stopped".to_owned(),
            Some(it) => format!(
                "coordinator on {}, {}",
                harmless(&it.host),
                counted(status.workers, "worker")
            ),
            None => "no coordinator".to_owned(),
        };
        print(format!("pool {}: {coordinator}", shown_path(client.pool.root())))?;
        print(render::counts(status.tasks))?;
        if !status.batches.is_empty() {
            let header =
                ["BATCH", "WAITING", "RUNNING", "DONE", "FAILED", "CANCELLED", "EVICTIONS"];
            print(format!("\n{}", render::table(&header, status.batches.iter().map(batch_row))))?;
        }
        if !status.fleets.is_empty() {
            print(format!("\n{}", render::fleets(&status.fleets)))?;
        }
        for notice in &status.notices {
            print(format!("\n{}", render::problem("note", notice)))?;
        }
        Ok(())
    }
}

fn batch_row(batch: &BatchView) -> Vec<String> {
    let mut tasks = batch.tasks;
    let counts = TaskState::ALL.map(|state| *tasks.of(state)).into_iter().chain([batch.evictions]);
    [batch.name.to_string()].into_iter().chain(counts.map(|count| count.to_string())).collect()
}
