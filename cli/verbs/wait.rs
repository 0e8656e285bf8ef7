use crate::client::Client;
use crate::locate::Location;
use crate::selection;
use crate::watch::Watch;
use clap::Args;
use std::ffi::OsString;

#[derive(Args)]
pub struct Wait {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    /// Print one JSON document at the end
    #[arg(long)]
    json: bool,
}

impl Wait {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        let tasks = selection::tasks(&mut client, &self.tasks).await?;
        Watch { json: self.json, ..Watch::new(client, tasks) }.until_the_end().await
    }
}
