//! Whether a submission is taken, and what it means beside what its batch has.

use super::validation::{self, Proposal};
use crate::machine::format::{Action, Pass};
use crate::machine::links::refuse_circle;
use crate::machine::numbers::Numbers;
use crate::machine::tasks::{Batch, Inputs, OptionsTarget, Tasks};
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::input::MOST_TASKS;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{OnChange, Placement, Submission};
use scavenge_common::spec::flags::Flags;
use scavenge_common::spec::{BatchSpec, Links, Previous};
use scavenge_common::text::counted;

pub struct Admission {
    /// The task number of each input, in the order of the inputs.
    pub numbers: Vec<u32>,
    /// The same numbers as a set.
    pub listed: Numbers,
    /// How many tasks the batch has had so far.
    pub known: u32,
    has_new_recipe: bool,
    pub target: OptionsTarget,
    redoes: bool,
}

impl Admission {
    pub fn of(tasks: &Tasks, work: &Submission) -> Result<Self, Problem> {
        let &Submission { ref spec, ref inputs, on_change, .. } = work;
        check_after(tasks, spec)?;
        let old = tasks.named(&spec.name);
        if let Some(job) = old.filter(|old| old.spec().job_name().is_some()) {
            let cause = format!("{} is the id of a job", job.name());
            return Err(Problem::usage(cause, "give the batch another --name"));
        }
        let changed = old.filter(|old| old.record.spec.recipe != spec.recipe);
        let apart = old.filter(|_| work.only_listed);
        apart.into_iter().try_for_each(|old| refuse_what_is_for_all(old, spec))?;
        if let (Some(old), OnChange::Refuse) = (changed, on_change) {
            refuse_other_work(old, spec)?;
        }
        let numbers = old.map_or(&Inputs::default(), |old| &old.inputs).numbers_for(inputs);
        let listed = Numbers::from_iter(&numbers);
        if listed.last().is_some_and(|last| last as usize > MOST_TASKS) {
            let cause = format!("a batch holds at most {MOST_TASKS} tasks");
            return Err(Problem::usage(cause, "put the rest in another batch, with --name"));
        }
        let (known, redoes) = (old.map_or(0, Batch::last_number), on_change == OnChange::Redo);
        let (target, links) = match apart {
            Some(old) => (OptionsTarget::Only(listed.clone()), &old.spec().links),
            None => (
                OptionsTarget::Batch { keeps_homes: work.placement == Placement::AsBefore },
                &spec.links,
            ),
        };
        let reaches_all = apart.is_none();
        validation::check(
            tasks,
            &Proposal { spec, links, inputs, numbers: &numbers, reaches_all },
        )?;
        Ok(Self { numbers, listed, known, has_new_recipe: changed.is_some(), target, redoes })
    }

    /// What the submission asks of the tasks that the batch has had so far.
    pub fn pass(&self, batch: BatchId) -> Pass {
        let mut again = Numbers::from_iter([1..=self.known]);
        // With another command, results of inputs that are not listed are as stale as the rest.
        if !(self.redoes && self.has_new_recipe) {
            again = again & &self.listed;
        }
        let action = if self.redoes { Action::Redo } else { Action::Requeue };
        Pass::new(batch, action, again.ranges().collect())
    }
}

/// Replaces the names of jobs in `--after` and its kin with the batches of those jobs. A name that
/// means nothing stays, for [`Admission::of`] to refuse.
pub fn resolve_links(tasks: &Tasks, links: &mut Links) {
    let batches = |name: &Name| match tasks.resolve(name.as_str()) {
        Ok(all) => all.iter().map(|it| it.batch.name().clone()).collect(),
        Err(_) => vec![name.clone()],
    };
    for names in [&mut links.after, &mut links.after_any] {
        *names = names.iter().flat_map(batches).collect();
    }
    if let Some(Previous { batch: name, .. }) = &mut links.after_each
        && let Ok(batch) = tasks.find(name)
    {
        *name = batch.name().clone();
    }
}

fn check_after(tasks: &Tasks, spec: &BatchSpec) -> Result<(), Problem> {
    let after = |name: &Name| {
        let links = tasks.named(name).into_iter().map(|it| &it.spec().links);
        links
            .flat_map(|it| it.awaited().chain(it.dependencies.on.iter().map(|it| &it.batch)))
            .collect()
    };
    refuse_circle(&spec.name, spec.links.awaited().collect(), after)?;
    for name in spec.links.awaited() {
        let flag = spec.links.flag_for(name);
        tasks.resolve(name.as_str()).map_err(|Problem { cause, hint, .. }| {
            let advice = "for a batch that tasks have yet to add, name theirs";
            Problem::usage(format!("{flag}: {cause}"), format!("{hint}; {advice}"))
        })?;
    }
    Ok(())
}

/// Refuses an `--only-listed` submission that would change what all of a batch's tasks have in
/// common.
fn refuse_what_is_for_all(old: &Batch, new: &BatchSpec) -> Result<(), Problem> {
    let changes = Flags::of_batch(old.spec()).changes_to(&Flags::of_batch(new));
    // An option that is left out stays as it is.
    let given = changes.into_iter().filter(|change| change.starts_with("--"));
    let differences = [old.record.spec.recipe.differences(&new.recipe), given.collect()].concat();
    if differences.is_empty() {
        return Ok(());
    }
    let (name, differences) = (old.name(), differences.join("\n"));
    let cause =
        format!("--only-listed cannot change what is the same for all of {name}:\n{differences}");
    Err(Problem::usage(cause, "give these inputs a batch of their own, with --name")
        .about(ProblemKind::OtherWork))
}

fn refuse_other_work(old: &Batch, new: &BatchSpec) -> Result<(), Problem> {
    let (done, live) = (old.counts.done, old.counts.unfinished());
    let saved = old.touched_tasks().filter(|(_, it)| it.has_checkpoint()).count();
    // A paused batch with nothing running is waiting for just such a change.
    if done == 0 && saved == 0 && (live == 0 || (old.is_paused() && old.counts.running == 0)) {
        return Ok(());
    }
    let differences = old.record.spec.recipe.differences(&new.recipe).join("\n");
    Err(Problem::usage(
        format!(
            "batch {} has {}, {} and {}, and this is not the same work:\n{differences}",
            old.name(),
            counted(done, "result"),
            counted(saved, "checkpoint"),
            counted(live, "unfinished task"),
        ),
        "add --keep-done to keep its results and checkpoints and go on the new way, --redo to \
         delete them and compute the whole batch again, or --name to start another batch",
    )
    .about(ProblemKind::OtherWork))
}
