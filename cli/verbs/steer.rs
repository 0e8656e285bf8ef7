//! The commands that are one request each.

use crate::client::{Client, WRONG_ANSWER, answer_of};
use crate::local::{LocalWorker, is_a_local_job_to_run};
use crate::locate::Location;
use crate::render::{self, say};
use crate::stale::choice::{self, Choice};
use crate::{redoing, selection};
use clap::{Args, Subcommand};
use scavenge_common::fresh;
use scavenge_common::ids::Name;
use scavenge_common::pool::Pool;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{Answer, Query, Request, Selection};
use scavenge_common::text::counted;
use scavenge_common::tree;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

#[derive(Args)]
pub struct Retry {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(Args)]
pub struct Cancel {
    /// As in reconstruct, reconstruct/7 or an input
    #[arg(value_name = "BATCH|TASK", required = true)]
    tasks: Vec<OsString>,
}

#[derive(Args)]
pub struct Remove {
    /// As in reconstruct, a job's id, reconstruct/7 or an input
    #[arg(value_name = "BATCH|TASK", required = true)]
    words: Vec<OsString>,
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
        let redo = self.choice.redo;
        if redo && self.tasks.is_empty() {
            let hint = "name a batch or a task, as in `scavenge retry --redo fit/7`; `scavenge status` lists the batches";
            return Err(
                Problem::usage("--redo needs the name of what to compute again", hint).into()
            );
        }
        let mut client = Client::new(location.open()?);
        let tasks = selection::tasks(&mut client, &self.tasks).await?;
        let query = Query::Recipes { tasks: tasks.clone(), redo };
        let recipes = answer_of!(Recipes, client.query(query).await?);
        let (stale, mut set_aside) = if redo {
            Default::default()
        } else {
            choice::on_retry(&mut client, &tasks, self.choice).await?
        };
        let Answer::Requeued(others, more) =
            client.request(Request::Retry { tasks: tasks.clone(), redo }).await?
        else {
            anyhow::bail!(WRONG_ANSWER);
        };
        let count = stale + others;
        set_aside += more;
        say(format!("requeued {}", counted(count, "task")));
        client.wait_for_kept(&tasks).await?;
        redoing::report(set_aside);
        if others > 0 {
            say(redoing::as_submitted(&recipes));
        }
        let mut notices = client.progress(&tasks).await?.notices;
        // Jobs have no command that could be typed again to start their worker.
        if let Some(mut worker) = LocalWorker::as_before(client.pool.clone())
            && client.status().await?.batches.iter().any(is_a_local_job_to_run)
        {
            worker.provide()?;
            notices.retain(|notice| notice.kind != ProblemKind::NoWorker);
        }
        for notice in notices {
            say(render::problem("note", &notice));
        }
        Ok(())
    }
}

impl Cancel {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        client.may_spend_reserve = true;
        let tasks = selection::tasks(&mut client, &self.tasks).await?;
        let Answer::Cancelled(count, returned) =
            client.request(Request::Cancel(tasks.clone())).await?
        else {
            anyhow::bail!(WRONG_ANSWER);
        };
        say(format!("cancelled {}", counted(count, "task")));
        if returned > 0 {
            client.wait_for_kept(&tasks).await?;
            let tasks = client.progress(&tasks).await?.tasks;
            say(format!(
                "brought back what a redo had set aside and was still kept: {}",
                render::counts(tasks, 0)
            ));
        }
        Ok(())
    }
}

impl Remove {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        client.may_spend_reserve = true;
        // Nothing is removed unless every word is clear.
        let (mut batches, mut tasks) = (BTreeSet::new(), Vec::new());
        for word in &self.words {
            let text = word.to_string_lossy().into_owned();
            if let Some(name) = text.strip_suffix('/').and_then(|it| it.parse().ok())
                && !Path::new(word).exists()
            {
                batches.insert(name);
                continue;
            }
            match (
                client.query(Query::OneBatch(text)).await,
                selection::tasks(&mut client, std::slice::from_ref(word)).await,
            ) {
                (Ok(batch), _) => _ = batches.insert(answer_of!(OneBatch, batch)),
                (_, Ok(Selection::Batch(name))) => _ = batches.insert(name),
                (_, Ok(some @ Selection::Tasks(..))) => tasks.push(some),
                (_, Err(error)) | (Err(error), _) => return Err(error),
            }
        }
        if !tasks.is_empty() {
            Self::remove_tasks(&mut client, Selection::Several(tasks)).await?;
        }
        if batches.is_empty() {
            return Ok(());
        }
        let mut count = 0;
        for batch in &batches {
            count += Self::remove(&mut client, batch).await?;
        }
        // The folders are deleted just after the answer. Wait, as a script should find them gone.
        let mut trouble =
            client.wait_for_removals(|removal| batches.contains(&removal.batch)).await?;
        // A result that has no room to be set aside holds up its batch's removal.
        if trouble.is_some()
            && client.pool.is_full()
            && batches.iter().all(|it| delete_files(&client.pool, it).is_ok())
        {
            trouble = None;
        }
        client.wait_for_purges().await?;
        let what = match batches.first() {
            Some(only) if batches.len() == 1 => only.to_string(),
            _ => counted(batches.len(), "batch"),
        };
        say(format!("removed {what}, with {}", counted(count, "task")));
        for rescued in batches
            .iter()
            .map(|it| client.pool.rescued(it))
            .filter(|it| fresh::retrying(it, || it.metadata()).is_ok())
        {
            say(format!(
                "the files that tasks wrote into their snapshot are kept in {}",
                render::shown_path(&rescued)
            ));
        }
        if let Some(mut problem) = trouble {
            problem.cause = format!("its files are still there: {}", problem.cause);
            render::warn(&problem);
        }
        Ok(())
    }

    async fn remove_tasks(client: &mut Client, tasks: Selection) -> anyhow::Result<()> {
        let Answer::Requeued(count, set_aside) =
            client.request(Request::RemoveTasks(tasks.clone())).await?
        else {
            anyhow::bail!(WRONG_ANSWER);
        };
        client.wait_for_kept(&tasks).await?;
        say(format!("removed {}", counted(count, "task")));
        redoing::report(set_aside);
        Ok(())
    }

    async fn remove(client: &mut Client, batch: &Name) -> anyhow::Result<u64> {
        let is_for_room = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|it: &Problem| it.kind == ProblemKind::DiskFull)
        };
        match client.change(Request::Remove(batch.clone())).await {
            Err(error) if is_for_room(&error) => {
                Self::delete_results(client, batch).await?;
                client.change(Request::Remove(batch.clone())).await
            }
            outcome => outcome,
        }
    }

    /// Makes room to record the removal, when the pool's reserve is spent or not enough.
    async fn delete_results(client: &mut Client, batch: &Name) -> anyhow::Result<()> {
        let done = client.progress(&Selection::Batch(batch.clone())).await?.tasks.done;
        let results = counted(done, "result");
        say(format!("deleting the files of {batch} first, with {results}, to make room"));
        Ok(delete_files(&client.pool, batch)?)
    }
}

fn delete_files(pool: &Pool, batch: &Name) -> std::io::Result<()> {
    [pool.logs(batch), pool.kept_of(batch), pool.results(batch)]
        .iter()
        .try_for_each(|it| tree::remove(it))
}

impl Quarantine {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let Self::Lift { node } = self;
        let count = Client::new(location.open()?).change(Request::LiftQuarantine(node)).await?;
        say(format!("lifted {}", counted(count, "quarantine")));
        Ok(())
    }
}
