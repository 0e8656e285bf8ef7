use crate::client::{Client, Detail};
use crate::locate::Location;
use crate::provenance::Provenance;
use crate::render::{self, story};
use crate::selection;
use crate::stale::{Check, Stale};
use clap::Args;
use scavenge_common::files;
use scavenge_common::ids::AttemptId;
use scavenge_common::pool::{Pool, Stream};
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::view::{Stall, TaskState, TaskView};
use scavenge_common::text::{Text, harmless, last_lines};
use scavenge_common::verdict::{Eviction, Verdict};
use std::cmp::Reverse;
use std::ffi::OsString;

#[derive(Args)]
pub struct Why {
    /// As in reconstruct/7, or its input
    task: OsString,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Why {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        let selection = selection::tasks(&mut client, &[self.task]).await?;
        let mut task = selection::one_task(&mut client, &selection, Detail::History).await?;
        if task.state == TaskState::Waiting && !client.is_connected() && !client.pool.is_stopped() {
            task.remedy = Some(
                Problem::pool("no coordinator answers", "`scavenge resume` starts one")
                    .about(ProblemKind::NoCoordinator),
            );
        }
        task.remedy = task.remedy.or(task.stall.as_ref().map(Stall::problem));
        let log_tail = log_tail(&client.pool, &task);
        let kept = crate::kept::of_task(&client.pool, &task);
        let stale = Stale::among(
            &mut client,
            &selection,
            Check { tells_of_watching: true, ..Check::default() },
        )
        .await?;
        let (reason, unwatched) =
            (stale.reason(&task), stale.of(&task).and_then(|it| it.unwatched.clone()));
        let provenance = Provenance::of_one(&mut client, &task).await?;
        if !self.json {
            let log_tail =
                log_tail.map(|(attempt, words)| (attempt, render::call::readable(&words)));
            let mut parts = vec![story::story(
                &client.pool,
                &task,
                crate::provenance::words(&provenance),
                &kept,
                log_tail.as_ref(),
            )];
            if task.state == TaskState::Done
                && reason.is_none()
                && unwatched.is_none()
                && provenance.receipt.as_ref().is_some_and(|it| it.accepted_changes.is_empty())
            {
                parts.push("nothing that it was made from has changed since".into());
            }
            parts.extend(reason.map(|it| format!("its result is stale: {}", harmless(&it))));
            parts.extend(unwatched.map(|it| format!("note: {}, so only the files that its command and its input name are checked for changes", harmless(&it))));
            return Ok(render::print(parts.join("\n\n"))?);
        }
        let mut document = render::task_json(&client.pool, &task);
        document["history"] = task.history.iter().flatten().map(story::attempt_json).collect();
        document["stderr"] = log_tail.map(|(_, words)| words).into();
        document["hint"] = task.remedy.as_ref().or(story::loss(&task)).map(|it| &*it.hint).into();
        document["output_so_far"] =
            serde_json::to_value(story::output_so_far(&client.pool, &task).map(Text::from))?;
        document["made_by"] = serde_json::to_value(provenance)?;
        document["kept"] = serde_json::to_value(kept)?;
        (document["stale"], document["unwatched"]) = (reason.into(), unwatched.into());
        render::json(&document)
    }
}

/// The number of the latest attempt that wrote to standard error, and the end of what it wrote. In
/// a gang, the member that failed first is chosen.
fn log_tail(pool: &Pool, task: &TaskView) -> Option<(u32, String)> {
    let mut attempts: Vec<_> = task.history.iter().flatten().collect();
    attempts.sort_by_key(|it| {
        // An attempt that lost a race may have a higher number than the one that succeeded.
        let was_beaten = it.verdict == Some(Verdict::Evicted(Eviction::Recalled))
            && task.state == TaskState::Done;
        (was_beaten, Reverse(it.number), !matches!(it.verdict, Some(Verdict::Failed(_))), it.took)
    });
    attempts.into_iter().take(20).find_map(|attempt| {
        let id = AttemptId { rank: attempt.rank, ..task.id.attempt(attempt.number) };
        let words = last_lines(&files::tail(&pool.log(&task.batch, id, Stream::Err)), 8);
        (!words.is_empty()).then_some((attempt.number, words))
    })
}
