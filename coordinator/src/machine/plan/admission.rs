//! Whether a submission is taken, and what it means beside what its batch has.

use super::validation::{self, Proposal};
use crate::machine::format::{Action, Pass};
use crate::machine::links::refuse_circle;
use crate::machine::numbers::Numbers;
use crate::machine::parts::Parts;
use crate::machine::tasks::{Batch, Inputs, Tasks};
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::input::MOST_TASKS;
use scavenge_common::problem::{Problem, ProblemKind};
use scavenge_common::protocol::client::{OnChange, Placement, Submission};
use scavenge_common::spec::{Affinity, BatchSpec, Caps, Links, Previous};
use scavenge_common::text::counted;

pub struct Admission {
    /// The task number of each input, in the order of the inputs.
    pub numbers: Vec<u32>,
    /// The same numbers as a set.
    pub listed: Numbers,
    /// How many tasks the batch has had so far.
    pub known: u32,
    /// What will hold for the whole batch.
    pub links: Links,
    pub caps: Caps,
    /// Whether the batch has tasks that are neither done nor listed.
    pub leaves_some_out: bool,
    pub redoes: bool,
    /// The listed tasks that start over, though the others do not.
    pub stale: Numbers,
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
        let numbers = old.map_or(&Inputs::default(), |old| &old.inputs).numbers_for(inputs);
        let listed = Numbers::from_iter(&numbers);
        if listed.last().is_some_and(|last| last as usize > MOST_TASKS) {
            let cause = format!("a batch holds at most {MOST_TASKS} tasks");
            return Err(Problem::usage(cause, "put the rest in another batch, with --name"));
        }
        let (known, redoes) = (old.map_or(0, Batch::last_number), on_change == OnChange::Redo);
        if let (Some(old), OnChange::Refuse) = (old, on_change) {
            // What a task lists again stays as it is, unless it is to be computed afresh anyway.
            let none = Numbers::new();
            refuse_other_work(old, spec, if work.parent.is_some() { &none } else { &listed })?;
        }
        let others = old.filter(|old| {
            let tasks = listed.iter().map_while(|number| old.task(number));
            (tasks.filter(|task| !task.is_done() && !task.is_abandoned).count() as u64)
                < old.wanted().total() - old.counts.done
        });
        let (mut links, caps) = match others {
            Some(old) => beside_other_tasks(old, spec)?,
            None => (spec.links.clone(), spec.caps.clone()),
        };
        // Tasks that are not listed may be redone, and then need their step before.
        if let Some(old) = old.filter(|_| !Numbers::from_iter([1..=known]).is_subset(&listed))
            && let Some(before) = &old.spec().links.after_each
            && links
                .after_each
                .as_ref()
                .is_none_or(|it| it.batch == before.batch && !it.gives_inputs)
        {
            links.after_each = Some(before.clone());
        }
        validation::check(tasks, &Proposal { spec, links: &links, inputs, numbers: &numbers })?;
        let mut stale = Numbers::from_iter(&work.stale) & &listed;
        if let (Some(old), OnChange::RedoStale) = (old, on_change) {
            stale |= with_other_work(old, spec, &listed);
        }
        Ok(Self {
            numbers,
            listed,
            stale,
            known,
            links,
            caps,
            leaves_some_out: others.is_some(),
            redoes,
        })
    }

    /// The listed tasks that the batch has had so far.
    pub fn listed_again(&self) -> Numbers {
        Numbers::from_iter([1..=self.known]) & &self.listed
    }

    /// What the submission asks of those tasks.
    pub fn pass(&self, batch: BatchId) -> Pass {
        let action = if self.redoes { Action::Redo } else { Action::Requeue };
        Pass::new(batch, action, self.listed_again().ranges().collect())
    }
}

/// Settles which batches a user's submission waits for, and where it runs.
pub fn resolve(parts: &Parts, work: &mut Submission) {
    resolve_links(&parts.tasks, &mut work.spec.links);
    let old = parts.tasks.named(&work.spec.name);
    work.spec.options.home = match &work.placement {
        Placement::AsBefore => old.map(|it| it.options().home.clone()).unwrap_or_default(),
        Placement::Local => Affinity { fleet: None, local: true },
        Placement::Anywhere => Affinity::default(),
        Placement::Fleet(name) => Affinity::on_fleet(name.clone()),
        Placement::Pilots(order) => Affinity::on_fleet(parts.fleets.registry().name_for(order)),
    };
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

/// Takes the inputs of the step before afresh, as it may have grown since the command looked at it.
pub fn take_inputs_of_previous(tasks: &Tasks, work: &mut Submission) {
    let link = work.spec.links.after_each.as_ref().filter(|link| link.gives_inputs);
    if let Some(before) = link.and_then(|link| tasks.named(&link.batch)) {
        work.inputs = before.present_inputs();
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

/// What holds for the whole batch after a command that leaves some unfinished tasks out. What the
/// command does not say stays, and it cannot change what those tasks wait for.
fn beside_other_tasks(old: &Batch, new: &BatchSpec) -> Result<(Links, Caps), Problem> {
    let BatchSpec { links, caps, .. } = old.spec();
    let is_awaited = |it: &&Name| {
        links.awaited().any(|own| own == *it) && links.flag_for(it) == new.links.flag_for(it)
    };
    if let Some(name) = new.links.awaited().find(|it| !is_awaited(it)) {
        let (flag, batch) = (new.links.flag_for(name), old.name());
        return Err(Problem::usage(
            format!(
                "{flag} {name} would also hold up tasks of {batch} that this command does not list"
            ),
            "list all of the batch's inputs, or give these a batch of their own with --name",
        )
        .about(ProblemKind::OtherWork));
    }
    let notify = new.links.notify.clone().or(links.notify.clone());
    let after_each = new.links.after_each.clone();
    let max_failures = new.caps.max_failures.or(caps.max_failures);
    let max_running = new.caps.max_running.or(caps.max_running);
    Ok((Links { notify, after_each, ..links.clone() }, Caps { max_failures, max_running }))
}

/// The `listed` tasks that have begun or finished with another recipe.
fn with_other_work(old: &Batch, new: &BatchSpec, listed: &Numbers) -> Numbers {
    let groups = old.groups.split(listed).into_iter();
    let others =
        groups.filter(|(group, _)| !old.groups.get(*group).spec.recipe.is_same_work(&new.recipe));
    let has_work = |number: &u32| {
        old.task(*number)
            .is_some_and(|it| it.outcome().is_some() || it.has_checkpoint() || it.run().is_some())
    };
    others.flat_map(|(_, numbers)| numbers).filter(has_work).collect()
}

/// Refuses a recipe that differs from that of the `listed` tasks' work. One that is new to the
/// batch must suit all of its tasks, so that results are not mixed by accident.
fn refuse_other_work(old: &Batch, new: &BatchSpec, listed: &Numbers) -> Result<(), Problem> {
    if old.groups.iter().all(|(_, it)| it.spec.recipe.is_same_work(&new.recipe)) {
        return Ok(());
    }
    let all = Numbers::from_iter([1..=old.last_number()]);
    let compared = if old.latest().recipe.is_same_work(&new.recipe) { all & listed } else { all };
    // A paused batch with nothing running is waiting for just such a change.
    let awaits_a_change = old.is_paused() && old.counts.running == 0;
    let (mut done, mut saved, mut live, mut differing) = (0_u64, 0_u64, 0_u64, None);
    for (group, numbers) in old.groups.split(&compared) {
        let given = &old.groups.get(group).spec.recipe;
        if given.is_same_work(&new.recipe) {
            continue;
        }
        for task in numbers.iter().filter_map(|it| old.task(it)) {
            let has_work =
                task.is_done() || task.has_checkpoint() || (task.may_run() && !awaits_a_change);
            if has_work {
                differing = Some(given);
                done += u64::from(task.is_done());
                saved += u64::from(task.has_checkpoint());
                live += u64::from(task.may_run());
            }
        }
    }
    let Some(recipe) = differing else { return Ok(()) };
    let differences = recipe.differences(&new.recipe).join("\n");
    Err(Problem::usage(
        format!(
            "batch {} has {}, {} and {}, and this is not the same work:\n{differences}",
            old.name(),
            counted(done, "result"),
            counted(saved, "checkpoint"),
            counted(live, "unfinished task"),
        ),
        "for the inputs that it lists, add --keep-done to keep their results and checkpoints and go on \
         the new way, or --redo to set those aside and compute them again; --name starts another batch",
    )
    .about(ProblemKind::OtherWork))
}
