//! From what the user typed to the tasks that it means.

use crate::client::{Client, Detail};

use crate::render;
use scavenge_common::ids::Name;
use scavenge_common::problem::{Fault, Problem, ProblemKind};
use scavenge_common::protocol::client::{Query, Selection};
use scavenge_common::protocol::view::{TaskState, TaskView};

use std::ffi::{OsStr, OsString};

/// The tasks that `words` name, or the whole pool if there are no words.
pub async fn tasks(client: &mut Client, words: &[OsString]) -> anyhow::Result<Selection> {
    let mut all = Vec::new();
    for word in words {
        all.push(resolve(client, word).await?);
    }
    Ok(if all.len() > 1 { Selection::Several(all) } else { all.pop().unwrap_or(Selection::Pool) })
}

/// The one task that is selected. A batch of one task stands for that task.
pub async fn one_task(
    client: &mut Client,
    tasks: &Selection,
    detail: Detail,
) -> anyhow::Result<TaskView> {
    match <[TaskView; 1]>::try_from(first_page(client, tasks, None, detail).await?) {
        Ok([task]) => Ok(task),
        Err(all) => {
            let example = all.first().map_or("BATCH/1".to_owned(), render::task_id);
            let hint = format!("name one, as in {example}, or by its input");
            Err(Problem::usage("that is more than one task", hint).into())
        }
    }
}

pub fn only(task: &TaskView) -> Selection {
    Selection::Tasks(task.batch.clone(), vec![task.id.number..=task.id.number])
}

pub async fn first_page(
    client: &mut Client,
    tasks: &Selection,
    state: Option<TaskState>,
    detail: Detail,
) -> anyhow::Result<Vec<TaskView>> {
    let mut found = Vec::new();
    let keep = |page| {
        found = page;
        Ok(false)
    };
    client.tasks(tasks, state, detail, keep).await.map(|()| found)
}

/// The tasks that one word names. A batch or an id comes before an input that is spelt the same.
async fn resolve(client: &mut Client, word: &OsStr) -> anyhow::Result<Selection> {
    let text = word.to_str().unwrap_or_default();
    let by_id = by_id(text);
    // A job's name may be any text.
    let tasks = by_id.clone().unwrap_or_else(|| Selection::Named(text.into()));
    let refusal =
        match client.query(Query::Progress(tasks.clone())).await.map_err(anyhow::Error::downcast) {
            Ok(_) => return Ok(tasks),
            Err(Ok(problem @ Problem { fault: Fault::Usage, .. })) => by_id.map(|_| problem),
            Err(other) => return Err(other.map_or_else(|error| error, Into::into)),
        };
    let mut found =
        one_task(client, &Selection::Input(word.to_owned().into()), Detail::Brief).await;
    for other in crate::sources::spelling::others(word.as_ref()) {
        if found.is_err()
            && let Ok(task) = one_task(client, &Selection::Input(other), Detail::Brief).await
        {
            found = Ok(task);
        }
    }
    match (found, refusal) {
        (Ok(task), _) => Ok(only(&task)),
        (Err(error), Some(refusal))
            if error
                .downcast_ref()
                .is_some_and(|it: &Problem| it.kind == ProblemKind::NoSuchTask) =>
        {
            Err(refusal.into())
        }
        (Err(error), _) => Err(error),
    }
}

/// Parses a name or a job's id, `BATCH/` for that batch alone, `BATCH/7` or `BATCH/1,5-9`.
fn by_id(text: &str) -> Option<Selection> {
    let Some((name, numbers)) = text.split_once('/') else {
        return text.parse::<Name>().is_ok().then(|| Selection::Named(text.into()));
    };
    if numbers.is_empty() {
        return Some(Selection::Batch(name.parse().ok()?));
    }
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    };
    Some(Selection::Tasks(
        name.parse().ok()?,
        numbers.split(',').map(range).collect::<Option<_>>()?,
    ))
}
