use crate::client::{Client, answer_of};
use crate::locate::Location;
use crate::options::TaskOptions;
use crate::render::{self, say};
use crate::sources::Source;
use clap::Args;
use scavenge_common::input::Input;
use scavenge_common::protocol::client::{Query, Receipt, Request, Submission};
use scavenge_common::template::{Values, verbatim};
use scavenge_common::text::{command_line, counted};
use std::io::{self, IsTerminal, Write};

#[derive(Args)]
#[command(
    after_help = "Example:\n  scavenge submit --glob 'scans/*.h5' -- python reconstruct.py {} {out}"
)]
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
        let submission = self.options.submission(self.source.read()?)?;
        if self.options.dry_run {
            return print_commands(&location, submission).await;
        }
        let name = submission.spec.name.clone();
        let mut client = Client::new(location.open_or_create()?)?;
        let Receipt { added, requeued, already_done, .. } = send(&mut client, submission).await?;
        super::stop::mention_if_stopped(&client.pool);
        if !self.json {
            return Ok(render::print(name)?);
        }
        render::json(&serde_json::json!({
            "batch": name, "added": added, "requeued": requeued, "already_done": already_done,
        }))
    }
}

/// Returns once the tasks are on disk, and says what has changed.
pub async fn send(client: &mut Client, submission: Submission) -> anyhow::Result<Receipt> {
    let (name, count) = (submission.spec.name.clone(), submission.inputs.len() as u64);
    let receipt = answer_of!(Submitted, client.request(Request::Submit(submission.into())).await?);
    let under_way = count.saturating_sub(receipt.added + receipt.requeued + receipt.already_done);
    let others = [
        (receipt.requeued, "requeued"),
        (receipt.already_done, "already done"),
        (under_way, "under way"),
    ];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {count} {what}"));
    say(format!(
        "batch {name}: {}{}",
        counted(receipt.added, "new task"),
        others.collect::<String>()
    ));
    Ok(receipt)
}

/// An attempt's own folders have no names yet, so the result's folder stands for its output.
pub async fn print_commands(location: &Location, submission: Submission) -> anyhow::Result<()> {
    let Submission { spec, inputs, .. } = submission;
    if spec.limits.warm {
        say(format!(
            "this starts once for each seat, and serves {}",
            counted(inputs.len(), "task")
        ));
        return Ok(render::print(command_line(&verbatim(&spec.recipe)))?);
    }
    let numbers = match location.existing()? {
        Some(pool) => {
            let query = Query::Numbers(spec.name.clone(), inputs.clone());
            answer_of!(Numbers, Client::new(pool)?.query(query).await?)
        }
        None => (1..).take(inputs.len()).collect(),
    };
    let (mut out, is_terminal) = (io::BufWriter::new(io::stdout()), io::stdout().is_terminal());
    let show = |input: &Input, number: u32| {
        let output = location.path().join(format!("results/{}/{number}", spec.name));
        let checkpoint = output.with_extension("checkpoint");
        Values { input, number, round: 1, output: &output, checkpoint: &checkpoint }
            .shown(&spec.recipe)
    };
    for (input, number) in inputs.iter().zip(numbers) {
        match show(input, number) {
            line if is_terminal => writeln!(out, "{line}")?,
            line => out.write_all(&[line.bytes(), b"\n"].concat())?,
        }
    }
    Ok(out.flush()?)
}
