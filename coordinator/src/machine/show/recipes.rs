//! What tasks run with, for the commands that must know.

use crate::machine::format::Action;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::plan::{previous, select};
use crate::machine::tasks::Change;
use scavenge_common::ids::{Name, TaskId};
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Selection, TaskSpec};
use scavenge_common::spec::{BatchSpec, Options, Recipe};
use scavenge_common::text::Text;
use std::collections::BTreeSet;

/// The recipes of those of these tasks that a retry would run again. A job has its own copy of its
/// script, and is left out.
pub fn of_a_retry(
    parts: &Parts,
    tasks: &Selection,
    redo: bool,
) -> Result<Vec<(Name, Recipe)>, Problem> {
    let (mut recipes, action) = (Vec::new(), if redo { Action::Redo } else { Action::Requeue });
    for (id, numbers) in select(parts, tasks)? {
        let Some(batch) = parts.tasks.batch(id).filter(|it| !it.spec().is_job_script()) else {
            continue;
        };
        let change = Change::asked(action, batch.options());
        let changed =
            numbers.iter().filter(|it| batch.task(*it).is_some_and(|task| task.admits(&change)));
        for group in batch.groups.split(&Numbers::from_iter(changed)).into_keys() {
            let own = (batch.name().clone(), batch.groups.get(group).spec.recipe.clone());
            recipes.extend((!recipes.contains(&own)).then_some(own));
        }
    }
    Ok(recipes)
}

pub fn of_task(parts: &Parts, id: TaskId) -> Result<TaskSpec, Problem> {
    let class = parts
        .tasks
        .class_of(id)
        .ok_or_else(|| Problem::usage("the task has just been removed", ""))?;
    let spec = BatchSpec {
        options: Options::clone(class.options),
        ..class.batch.whole_spec_of(id.number)
    };
    Ok(TaskSpec { spec, previous: previous(&parts.tasks, class.batch, id.number).map(|it| it.1) })
}

/// The values of all tasks' variables that are named like secrets.
pub fn secrets(parts: &Parts) -> Vec<Text> {
    let specs = parts.tasks.batches().flat_map(|it| it.groups.iter()).map(|(_, it)| &it.spec);
    let values = specs.flat_map(|it| it.environment.secrets().chain(it.recipe.variables.secrets()));
    BTreeSet::from_iter(values).into_iter().cloned().collect()
}
