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
mod submission;
mod waits;

pub use history::ended_attempt;
pub use news::due_news;
pub use submission::summary_of;

use super::parts::Parts;
use super::plan::{job_fleet, select};
use super::tasks::Inputs;
use scavenge_common::input::Input;
use scavenge_common::protocol::client::{Answer, Query, Reply};

const INPUTS_PER_PAGE: u32 = 2000;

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
        Query::Inputs(name, after) => {
            let batch = parts.tasks.find(name)?;
            let last = after.saturating_add(INPUTS_PER_PAGE).min(batch.last_number());
            let present = (after.saturating_add(1)..=last).filter(|it| !batch.is_removed(*it));
            let page = present.filter_map(|it| batch.inputs.get(it)).map(Input::from).collect();
            Answer::Inputs(page, (last < batch.last_number()).then_some(last))
        }
        Query::Preview(work) => {
            Answer::Preview(submission::preview(parts, (**work).clone())?.into())
        }
        Query::TaskSpec(id) => Answer::TaskSpec(recipes::of_task(parts, *id)?.into()),
        Query::Typed(name) => Answer::Typed(parts.tasks.find(name)?.record.typed.clone()),
        Query::Recipes { tasks, redo } => {
            Answer::Recipes(recipes::of_a_retry(parts, tasks, *redo)?)
        }
        // The shell knows better, where there is one.
        Query::IsPurging => Answer::IsPurging(false),
        Query::Failures(tasks) => {
            let batches = select(parts, tasks)?.into_keys().filter_map(|id| parts.tasks.batch(id));
            Answer::Failures(failures::groups(batches))
        }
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
