//! Whether a submission is taken, and what it means beside what its batch has.

use crate::machine::format::{Action, Pass};
use crate::machine::links::refuse_circle;
use crate::machine::numbers::Numbers;
use crate::machine::tasks::{Batch, Inputs, Tasks};
use scavenge_common::batch::BatchSpec;
use scavenge_common::ids::{BatchId, Name};
use scavenge_common::input::{InputList, MOST_TASKS};
use scavenge_common::problem::{Kind, Problem};
use scavenge_common::protocol::client::OnChange;
use scavenge_common::text::counted;

pub struct Admission {
    /// Of each input, in their order.
    pub numbers: Vec<u32>,
    /// The same as a set.
    pub listed: Numbers,
    /// How many tasks the batch has had so far.
    pub known: u32,
    pub has_new_recipe: bool,
    redoes: bool,
}

impl Admission {
    pub fn of(
        tasks: &Tasks,
        spec: &BatchSpec,
        inputs: &InputList,
        on_change: OnChange,
    ) -> Result<Self, Problem> {
        check_after(tasks, spec)?;
        let old = tasks.named(&spec.name);
        let changed = old.filter(|old| old.record.spec.recipe != spec.recipe);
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
        Ok(Self { numbers, listed, known, has_new_recipe: changed.is_some(), redoes })
    }

    /// What it asks of the tasks that the batch has had so far.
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

fn check_after(tasks: &Tasks, spec: &BatchSpec) -> Result<(), Problem> {
    let after = |name: &Name| tasks.named(name).map_or(&[][..], |batch| &batch.limits().after);
    refuse_circle(&spec.name, &spec.limits.after, after)?;
    for name in &spec.limits.after {
        tasks.find(name).map_err(|Problem { cause, hint, .. }| {
            let advice = "for a batch that tasks have yet to add, name theirs";
            Problem::usage(format!("--after: {cause}"), format!("{hint}; {advice}"))
        })?;
    }
    Ok(())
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
    .about(Kind::OtherWork))
}
