use crate::client::{Client, answer_of};
use crate::freeze::Draft;
use crate::locate::Location;
use crate::options::TaskOptions;
use crate::parent::Parent;
use crate::redoing;
use crate::render::summary::{say_counts, say_unlisted};
use crate::render::{self, say};
use crate::sources::Source;
use crate::stale::choice;
use clap::Args;
use scavenge_common::ids::Name;
use scavenge_common::inbox;

use scavenge_common::pool::unwritable;
use scavenge_common::problem::{Fault, Problem};
use scavenge_common::protocol::client::{OnChange, Request, SubmitSummary};

use scavenge_common::text::counted;
use scavenge_common::time::seconds;

use std::time::Duration;

/// How long a task waits for the coordinator, with its GPU idle, before it uses the inbox.
const PATIENCE_OF_A_TASK: Duration = seconds(1);

#[derive(Args)]
pub struct Submit {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    options: TaskOptions,
}

impl Submit {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let location = self.options.location(location);
        let mut draft = self.options.draft(&self.source, &location).await?;
        if self.options.dry_run {
            return super::dry_run::predict(&location, draft).await;
        } else if crate::parent::is_debugged() {
            let name = draft.submission.spec.name;
            say(format!("batch {name}: nothing is added under `scavenge debug`"));
            return if self.json { print_summary(&name, None) } else { Ok(render::print(name)?) };
        }
        let name = draft.submission.spec.name.clone();
        let mut client = Client::new(location.open_or_create()?);
        let parent = Parent::current().filter(|parent| parent.is_in(client.pool.root()));
        draft.submission.parent = parent.as_ref().map(|parent| parent.task.clone());
        draft.submission.parent_attempt = parent.as_ref().and_then(|parent| parent.attempt);
        // A letter in the inbox may be read twice, so a submission that could set results aside is
        // never posted there.
        let summary = match parent {
            Some(parent) if draft.submission.on_change == OnChange::Refuse => {
                send_or_post(&mut client, draft, &parent).await?
            }
            _ => Some(send(&mut client, draft).await?),
        };

        super::stop::mention_if_stopped(&client.pool);
        if self.json { print_summary(&name, summary.as_ref()) } else { Ok(render::print(name)?) }
    }
}

pub fn print_summary(batch: &Name, summary: Option<&SubmitSummary>) -> anyhow::Result<()> {
    render::json(&serde_json::json!({
        "batch": batch,
        "added": summary.map(|it| it.added),
        "requeued": summary.map(|it| it.requeued),
        "already_done": summary.map(|it| it.already_done),
        "changes": summary.map(|it| &it.changes),
        "deleted": summary.map(|it| it.set_aside),
        "numbers": summary.map(|it| it.numbers.iter().map(|it| [it.start(), it.end()]).collect::<Vec<_>>()),
    }))
}

/// Sends a task's submission, or posts it to the inbox if no coordinator answers. Returns `None` if
/// it was posted, for the next coordinator to add.
async fn send_or_post(
    client: &mut Client,
    draft: Draft,
    parent: &Parent,
) -> anyhow::Result<Option<SubmitSummary>> {
    // Nothing frozen is undone on a refusal: another task may be using it already.
    let (submission, _) = draft.freeze(&client.pool)?;
    let (name, count) = (submission.spec.name.clone(), submission.inputs.len());
    let request = Request::Submit(Box::new(submission.clone()));
    if let Some(answer) = client.try_request(request, PATIENCE_OF_A_TASK).await {
        return Ok(Some(say_summary(&name, count, answer_of!(Submitted, answer?))));
    }
    let posted = inbox::post_from_task(&client.pool, submission, &parent.scratch);
    posted.map_err(|error| unwritable(client.pool.root(), &error))?;
    say(format!("batch {name}: {} saved for the coordinator to add", counted(count, "task")));
    Ok(None)
}

/// Sends a submission, returns once its tasks are on disk, and says what has changed.
pub async fn send(client: &mut Client, draft: Draft) -> anyhow::Result<SubmitSummary> {
    // A removal that is still under way would delete frozen files that this submission finds in the
    // pool and relies on.
    if draft.has_files()
        && let Some(trouble) = client.wait_for_removals(|it| it.is_of_frozen_files).await?
    {
        return Err(trouble.into());
    }
    let lists_all = draft.lists_all;
    let (mut submission, frozen) = draft.freeze(&client.pool)?;
    let (name, count) = (submission.spec.name.clone(), submission.inputs.len());
    let sent = async {
        if !client.pool.is_stopped() {
            client.connect_or_start().await?;
        }
        // A task only adds what is new, and must not wait for a look at every file.
        let settlement =
            match submission.parent.is_none() || submission.on_change != OnChange::Refuse {
                true => choice::before_submitting(client, &mut submission).await?,
                false => Default::default(),
            };
        Ok((client.request(Request::Submit(submission.into())).await?, settlement))
    };
    let (answer, settlement) = sent.await.inspect_err(|error: &anyhow::Error| {
        if error.downcast_ref().is_some_and(|it: &Problem| it.fault == Fault::Usage) {
            frozen.undo();
        }
    })?;
    let summary = say_summary(&name, count, answer_of!(Submitted, answer));
    say_unlisted(&name, &summary, lists_all);
    settlement.carry_out(client).await.map(|()| summary)
}

fn say_summary(name: &Name, count: usize, summary: SubmitSummary) -> SubmitSummary {
    say_counts(name, count, &summary);
    redoing::report(summary.set_aside);
    summary.warnings.iter().for_each(render::warn);
    summary
}
