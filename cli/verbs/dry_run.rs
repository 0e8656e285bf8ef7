//! `--dry-run`: what a submission would do, with the commands that would run.

use crate::client::{Client, answer_of};
use crate::freeze::Draft;
use crate::locate::{Location, trials};
use crate::provenance::command_with_variables;
use crate::redoing;
use crate::render::summary::{say_counts, say_unlisted};
use crate::render::{self, say, shown_path};
use crate::stale::choice::{self, Settlement};
use scavenge_common::protocol::client::{Preview, Query, Submission};
use scavenge_common::template::Values;
use scavenge_common::text::{Text, counted};
use std::io::{self, IsTerminal, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

pub async fn predict(location: &Location, draft: Draft) -> anyhow::Result<()> {
    let Submission { spec, inputs, .. } = &draft.submission;
    let (mut settlement, mut earlier) = (Settlement::default(), Vec::new());
    let answer = match location.existing()? {
        Some(pool) => {
            let (mut work, mut client) = (draft.as_frozen(&pool), Client::new(pool));
            settlement = choice::before_submitting(&mut client, &mut work).await?;
            if let Some(link) = &spec.links.after_each {
                let numbers = answer_of!(
                    Numbers,
                    client.query(Query::Numbers(link.batch.clone(), inputs.clone())).await?
                );
                earlier.extend(numbers.into_iter().map(|it| client.pool.result(&link.batch, it)));
            }
            client.query(Query::Preview(work.into())).await?
        }
        None => scavenge_coordinator::answer_of_a_new_pool(&Query::Preview(
            draft.submission.clone().into(),
        ))?,
    };
    let preview = answer_of!(Preview, answer);
    say("a dry run, which changes nothing; the real command would say:");
    say_counts(&spec.name, inputs.len(), &preview.summary);
    redoing::report(preview.summary.set_aside);
    preview.summary.warnings.iter().for_each(render::warn);
    say_unlisted(&spec.name, &preview.summary, draft.lists_all);
    settlement.foretell();
    Ok(print_commands(location, &draft, &preview, &earlier)?)
}

/// The output goes beside the pool, so that a line that is pasted touches no result.
fn print_commands(
    location: &Location,
    draft: &Draft,
    preview: &Preview,
    earlier: &[PathBuf],
) -> io::Result<()> {
    let Submission { spec, inputs, .. } = &draft.submission;
    let (staged, is_warm) = (
        Vec::from_iter(draft.stages.iter().map(|it| it.path.clone())),
        spec.options.execution.warm,
    );
    let is_in = |ranges: &[RangeInclusive<u32>], number: u32| {
        ranges
            .get(ranges.partition_point(|it| *it.end() < number))
            .is_some_and(|it| it.contains(&number))
    };
    let tasks = inputs
        .iter()
        .zip(&preview.numbers)
        .enumerate()
        .filter(|(_, (_, number))| is_in(&preview.to_run, **number));
    if is_warm {
        say(format!(
            "this starts once for each seat, and serves {}",
            counted(tasks.clone().count(), "task")
        ));
    } else if !preview.in_place.is_empty() {
        say("a line that starts with # would write over a result");
    }
    let (mut out, is_terminal) = (io::BufWriter::new(io::stdout()), io::stdout().is_terminal());
    let folder = trials(location.path()).join(spec.name.as_str());
    // A line of shell may change folder.
    let folder = if spec.recipe.shell { folder.into() } else { shown_path(&folder) };
    for (at, (input, &number)) in tasks.take(if is_warm { 1 } else { usize::MAX }) {
        let output = folder.path().join(number.to_string());
        let (output, checkpoint, staged) =
            (&*output, &*output.with_extension("checkpoint"), &*staged);
        let previous = earlier.get(at).map(|it| &**it);
        let values =
            Values { output, checkpoint, staged, previous, is_warm, ..Values::of(input, number) };
        let mut line = command_with_variables(&values, spec);
        if is_in(&preview.in_place, number) {
            line = Text::from(format!("# {line}"));
        }
        match is_terminal {
            true => writeln!(out, "{line}")?,
            false => out.write_all(&[line.bytes(), b"\n"].concat())?,
        }
    }
    out.flush()
}
