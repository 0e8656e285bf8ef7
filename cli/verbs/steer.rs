//! The commands that are one request each.

use crate::client::Client;
use crate::locate::Location;
use crate::naming;
use crate::render::say;
use clap::{Args, Subcommand};
use scavenge_common::ids::Name;
use scavenge_common::pool::Pool;
use scavenge_common::protocol::client::Request;
use scavenge_common::text::counted;
use std::ffi::OsString;
use std::time::{Duration, Instant};

#[derive(Args)]
pub struct Retry {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    /// Also delete the results of done tasks, and compute everything again from nothing
    #[arg(long)]
    redo: bool,
}

#[derive(Args)]
pub struct Cancel {
    /// As in reconstruct, reconstruct/7 or an input
    #[arg(value_name = "BATCH|TASK", required = true)]
    tasks: Vec<OsString>,
}

#[derive(Args)]
pub struct Remove {
    batch: Name,
}

#[derive(Subcommand)]
pub enum Quarantine {
    /// Let tasks and pilots use a node again
    Lift {
        /// [default: every node]
        node: Option<String>,
    },
}

impl Retry {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?)?;
        let tasks = naming::tasks(&mut client, &self.tasks).await?;
        let count = client.change(Request::Retry { tasks: tasks.clone(), redo: self.redo }).await?;
        say(format!("requeued {}", counted(count, "task")));
        for notice in client.progress(&tasks).await?.notices {
            say(crate::render::problem("note", &notice));
        }
        Ok(())
    }
}

impl Cancel {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?)?;
        let tasks = naming::tasks(&mut client, &self.tasks).await?;
        let count = client.change(Request::Cancel(tasks)).await?;
        say(format!("cancelled {}", counted(count, "task")));
        Ok(())
    }
}

impl Remove {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?)?;
        let count = client.change(Request::Remove(self.batch.clone())).await?;
        // The folders go just after the answer, and a script should find them gone.
        let folders =
            [Pool::staged, Pool::results, Pool::logs].map(|of| of(&client.pool, &self.batch));
        let asked = Instant::now();
        while folders.iter().any(|folder| folder.exists()) && asked.elapsed().as_secs() < 30 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        say(format!("removed {}, with {}", self.batch, counted(count, "task")));
        Ok(())
    }
}

impl Quarantine {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let Self::Lift { node } = self;
        let count = Client::new(location.open()?)?.change(Request::LiftQuarantine(node)).await?;
        say(format!("lifted {}", counted(count, "quarantine")));
        Ok(())
    }
}
