//! The commands that are one request each.

use crate::client::{Client, answer_of};
use crate::locate::Location;
use crate::render::{self, say};
use crate::{caution, naming};
use clap::{Args, Subcommand};
use scavenge_common::ids::Name;
use scavenge_common::protocol::client::{Answer, Request};
use scavenge_common::text::counted;
use std::ffi::OsString;

#[derive(Args)]
pub struct Retry {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    /// Delete the results and checkpoints of all these tasks, done or not, and start them afresh.
    /// With no name, that is the whole pool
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
        let request = Request::Retry { tasks: tasks.clone(), redo: self.redo };
        let preview = client.preview(request.clone()).await?;
        let edits = preview.recipes.iter().filter_map(|(name, it)| caution::edited(name, it));
        edits.for_each(|edit| render::warn(&edit));
        let (count, deleted) = match caution::request(&mut client, request, &preview).await? {
            Answer::Requeued(count, deleted) => (count, deleted),
            // From a coordinator of an earlier release.
            other => (answer_of!(Changed, other), preview.deleted),
        };
        say(format!("requeued {}", counted(count, "task")));
        caution::report(deleted);
        for notice in client.progress(&tasks).await?.notices {
            say(render::problem("note", &notice));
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
        let trouble = client.outlast_removals(|removal| removal.batch == self.batch).await?;
        say(format!("removed {}, with {}", self.batch, counted(count, "task")));
        if let Some(mut problem) = trouble {
            problem.cause = format!("its files are still there: {}", problem.cause);
            render::warn(&problem);
        }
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
