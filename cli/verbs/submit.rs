use crate::client::{Client, answer_of};
use crate::freeze::Draft;
use crate::locate::Location;
use crate::options::TaskOptions;
use crate::parent::Parent;
use crate::redoing;
use crate::render::{self, say};
use crate::sources::Source;
use crate::stale::choice;
use clap::Args;
use scavenge_common::ids::Name;
use scavenge_common::inbox;
use scavenge_common::input::{InputList, InputRef};
use scavenge_common::pool::unwritable;
use scavenge_common::problem::{Fault, Problem};
use scavenge_common::protocol::client::{OnChange, Query, Request, Submission, SubmitSummary};
use scavenge_common::template::Values;
use scavenge_common::text::{Text, counted, harmless, quoted};
use scavenge_common::time::seconds;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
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
            return print_commands(&location, draft).await;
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
    let (mut submission, frozen) = draft.freeze(&client.pool)?;
    let (name, count) = (submission.spec.name.clone(), submission.inputs.len());
    let sent = async {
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
    settlement.carry_out(client).await.map(|()| summary)
}

fn say_summary(name: &Name, count: usize, summary: SubmitSummary) -> SubmitSummary {
    let count = count as u64;
    let queued = count.saturating_sub(summary.added + summary.requeued + summary.already_done);
    let others = [
        (summary.requeued, "requeued"),
        (summary.already_done, "already done"),
        (queued, "already queued"),
    ];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {count} {what}"));
    say(format!(
        "batch {name}: {}{}",
        counted(summary.added, "new task"),
        others.collect::<String>()
    ));
    if !summary.changes.is_empty() {
        say(format!("options changed: {}", harmless(&summary.changes.join(", "))));
    }
    redoing::report(summary.set_aside);
    summary.warnings.iter().for_each(render::warn);
    summary
}

/// Prints each task's command, for `--dry-run`. An attempt's own folders have no names yet, so the
/// result's folder stands for its output.
pub async fn print_commands(location: &Location, draft: Draft) -> anyhow::Result<()> {
    let Submission { spec, mut inputs, .. } = draft.submission;
    let (staged, is_warm) =
        (Vec::from_iter(draft.stages.into_iter().map(|it| it.path)), spec.options.execution.warm);
    if is_warm {
        say(format!(
            "this starts once for each seat, and serves {}",
            counted(inputs.len(), "task")
        ));
        inputs = inputs.first().map(Into::into).unwrap_or_default();
    }
    let numbers = numbers_in(location, &spec.name, &inputs).await?;
    let mut earlier = Vec::new();
    if let Some(link) = &spec.links.after_each {
        let numbers = numbers_in(location, &link.batch, &inputs).await?;
        earlier.extend(numbers.into_iter().map(|number| result(location, &link.batch, number)));
    }
    let (mut out, is_terminal) = (io::BufWriter::new(io::stdout()), io::stdout().is_terminal());
    let show = |input: &InputRef, number: u32, previous: Option<&Path>| {
        let output = result(location, &spec.name, number);
        let checkpoint = output.with_extension("checkpoint");
        let (output, checkpoint, staged) = (&*output, &*checkpoint, &*staged);
        let values =
            Values { output, checkpoint, staged, previous, is_warm, ..Values::of(input, number) };
        let variables = values.variables(&spec.recipe);
        let filled = variables
            .iter()
            .filter(|(name, it)| spec.recipe.variables.get(&name.lossy()) != Some(it));
        let words =
            filled.map(|(name, value)| [name.bytes(), b"=", &quoted(value.bytes()), b" "].concat());
        Text::from(
            Vec::from_iter(words.chain([values.shown(&spec.recipe).bytes().into()])).concat(),
        )
    };
    for (at, (input, number)) in inputs.iter().zip(numbers).enumerate() {
        match show(input, number, earlier.get(at).map(|it| &**it)) {
            line if is_terminal => writeln!(out, "{line}")?,
            line => out.write_all(&[line.bytes(), b"\n"].concat())?,
        }
    }
    Ok(out.flush()?)
}

/// The task numbers that the inputs have in `batch`, or would get.
async fn numbers_in(
    location: &Location,
    batch: &Name,
    inputs: &InputList,
) -> anyhow::Result<Vec<u32>> {
    let Some(pool) = location.existing()? else { return Ok((1..).take(inputs.len()).collect()) };
    Ok(answer_of!(
        Numbers,
        Client::new(pool).query(Query::Numbers(batch.clone(), inputs.clone())).await?
    ))
}

fn result(location: &Location, batch: &Name, number: u32) -> PathBuf {
    location.path().join(format!("results/{batch}/{number}"))
}
