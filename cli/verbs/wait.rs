use crate::client::Client;
use crate::locate::Location;
use crate::options;
use crate::watch::Watch;
use clap::Args;
use scavenge_common::protocol::client::Selection;

#[derive(Args)]
pub struct Wait {
    /// [default: the whole pool]
    #[arg(value_name = "BATCH|TASK", value_parser = options::selection)]
    tasks: Option<Selection>,
    /// Print one JSON document at the end
    #[arg(long)]
    json: bool,
}

impl Wait {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let (client, tasks) =
            (Client::new(location.open()?)?, self.tasks.unwrap_or(Selection::Pool));
        Watch { client, tasks, local: None, json: self.json }.until_the_end().await
    }
}
