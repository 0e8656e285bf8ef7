//! Answers to queries, and the words for why work waits. Nothing here changes or decides anything.

mod activity;
mod advice;
mod changes;
mod columns;
mod failures;
mod history;
mod jobs;
mod mixed;
mod news;
mod notices;
mod obstacle;

mod pilots;
mod pipeline;
mod progress;
mod receipts;
mod recipes;
mod rows;
mod seats;
mod status;
mod waits;

pub use changes::changes_of;
pub use columns::other_columns;
pub use history::ended_attempt;
pub use news::due_news;

use super::parts::Parts;
use super::plan::job_fleet;
use super::tasks::Inputs;
use scavenge_common::input::Input;
use scavenge_common::protocol::client::{Answer, Query, Reply};

const INPUTS_PER_PAGE: usize = 2000;

pub fn answer(parts: &Parts, query: &Query) -> Reply {
    Ok(match query {
        Query::Status => Answer::Status(Box::new(status::status(parts))),
        Query::Progress(tasks) => Answer::Progress(Box::new(progress::progress(parts, tasks)?)),
        &Query::Tasks { ref tasks, state, results, history, after } => {
            let detail = rows::RowDetail { results, history };
            Answer::Tasks(rows::page(parts, tasks, state, detail, after)?)
        }
        Query::Numbers(name, inputs) => {
            let known = parts.tasks.named(name).map(|batch| &batch.inputs);
            Answer::Numbers(known.unwrap_or(&Inputs::default()).numbers_for(inputs))
        }
        Query::Inputs(name, skipped) => {
            let inputs = &parts.tasks.find(name)?.inputs;
            let page =
                (skipped.saturating_add(1)..=u32::MAX).map_while(|number| inputs.get(number));
            Answer::Inputs(page.take(INPUTS_PER_PAGE).map(Input::from).collect())
        }
        Query::Recipes { tasks, redo } => {
            Answer::Recipes(recipes::of_a_retry(parts, tasks, *redo)?)
        }
        // The shell knows better, where there is one.
        Query::IsPurging => Answer::IsPurging(false),
        Query::Secrets => Answer::Secrets(recipes::secrets(parts)),
        Query::Receipts { tasks, all, after } => {
            Answer::Receipts(receipts::page(parts, tasks, *all, *after)?)
        }
        Query::BatchFacts => Answer::BatchFacts(receipts::facts(parts)),
        Query::Removals => Answer::Removals(notices::removals(parts)),
        Query::BatchSpec(name) => {
            Answer::BatchSpec(parts.tasks.named(name).map(|batch| batch.record.spec.clone()))
        }
        Query::Latest(name) => Answer::Latest(
            parts.tasks.named(name).map(|it| (it.spec_like(it.latest()).into(), it.counts)),
        ),
        Query::JobFleet(asked) => Answer::JobFleet(job_fleet(parts, asked)),
        Query::OneBatch(word) => Answer::OneBatch(parts.tasks.only_one(word)?.name().clone()),
        Query::FleetSpec(name) => Answer::FleetSpec(
            parts.fleets.registry().get(name).map(|fleet| fleet.record.spec.clone().into()),
        ),
    })
}
